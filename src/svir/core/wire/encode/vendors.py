"""How some vendors differ from the wire API that they speak. No codec names a vendor itself."""

import re
from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    """
    Attributes:
        call_id: What a call's id must match on Chat Completions.
        max_tokens_fields: The name to try first on Chat Completions, and then the other.
        seed_field: The name of `seed` there.
        dimensions_field: The name of `dimensions` for embeddings.
        texts_in_a_batch: The most that it embeds in one request.
        document_urls: A PDF is a `document_url` part there.
        strict_turns: No empty turn, no user straight after a tool, and a last turn from the
            assistant must say that it is a prefix.
        complete_schemas: An object's schema needs `properties`, and an array's needs `items`.
        unsigned_reasoning: Reasoning may go back without a signature.
        one_key_header: On Messages, the key goes only as Bearer.
        drops_stale_thinking: On Messages, it can be told to skip blocks that no longer verify.
        anthropic_version: The version of Messages to ask for.
    """

    call_id: re.Pattern[str] = re.compile(r".+", re.DOTALL)
    max_tokens_fields: tuple[str, str] = ("max_tokens", "max_completion_tokens")
    seed_field: str = "seed"
    dimensions_field: str = "dimensions"
    texts_in_a_batch: int = 2048
    document_urls: bool = False
    strict_turns: bool = False
    complete_schemas: bool = False
    unsigned_reasoning: bool = True
    one_key_header: bool = False
    drops_stale_thinking: bool = False
    anthropic_version: str = "2023-06-01"


# Its reasoning models refuse the older name for the limit, while Ollama silently ignores the newer.
_OPENAI = Rules(
    call_id=re.compile(r".{1,40}", re.DOTALL),
    max_tokens_fields=("max_completion_tokens", "max_tokens"),
    complete_schemas=True,
    unsigned_reasoning=False,
)
_RULES = {
    "openai": _OPENAI,
    "azure.ai.openai": _OPENAI,
    "azure.ai.inference": _OPENAI,
    "anthropic": Rules(
        unsigned_reasoning=False,
        one_key_header=True,
        drops_stale_thinking=True,
        anthropic_version="2026-10-21",
    ),
    "aws.anthropic": Rules(one_key_header=True),
    "aws.bedrock": Rules(one_key_header=True),
    "gcp.gemini": Rules(complete_schemas=True, texts_in_a_batch=100),
    "gcp.vertex_ai": Rules(
        complete_schemas=True, one_key_header=True, anthropic_version="2026-10-21"
    ),
    "mistral_ai": Rules(
        call_id=re.compile(r"[A-Za-z0-9]{9}"),
        seed_field="random_seed",
        dimensions_field="output_dimension",
        document_urls=True,
        strict_turns=True,
    ),
}
_USUAL = Rules()
# Any server that speaks their APIs has these names by default, so they say nothing of its rules.
_MAKERS = ("openai", "anthropic")


def rules_for(host: str | None, provider: str) -> Rules:
    named = None if provider in _MAKERS else _RULES.get(provider)
    return _RULES.get(host or "") or named or _USUAL
