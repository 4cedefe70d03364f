"""What model families take. No other module matches the name of a model or a vendor.

A row names the APIs, vendors and models that it is about, and sets some columns of `Profile`.
Every row that fits is applied in order, so a later row refines an earlier one. A set of fields
grows, and any other column is replaced. A model that no row names keeps its API's defaults.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from svir.core.wire.encode.models.profile import (
    ANYTHING,
    CACHE_SECTIONS,
    EFFORTS,
    NOTHING,
    PORTABLE_NAME,
    Profile,
    field_keys,
)

_LONGEST_NAME = 200


class _Row:
    """`model` is searched for in the model's name, in lower case. `on` lists vendors."""

    def __init__(self, apis: str, model: str = "", *, on: str = "", **columns: Any) -> None:
        self.apis, self.model, self.vendors, self.columns = apis.split(), model, on.split(), columns

    def fits(self, api: str, vendor: str, model: str) -> bool:
        is_served = api in self.apis and (not self.vendors or vendor in self.vendors)
        return is_served and re.search(self.model, model) is not None


def _efforts(lowest: str, highest: str) -> tuple[str, ...]:
    return EFFORTS[EFFORTS.index(lowest) : EFFORTS.index(highest) + 1]


_SAMPLING = field_keys("temperature top_p top_k")
_PENALTIES = field_keys("presence_penalty frequency_penalty")
_LOCAL_SAMPLING = field_keys("top_k top_a min_p typical_p repetition_penalty repeat_penalty")
_NAME_OF_64 = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_NINE_CHARACTERS = re.compile(r"[a-zA-Z0-9]{9}")
_OFFICE_FILES = re.compile(r"application/(msword|vnd\.ms-excel|.*ml\.(document|sheet))")
_DISABLED = {"thinking": {"type": "disabled"}}
_OWN_FIELDS = "additionalModelRequestFields"

# fmt: off
_APIS = (
    _Row("responses", most_stops=0, takes_seed=False, call_id=re.compile(r".{1,64}", re.DOTALL),
         file_types=_OFFICE_FILES),
    _Row("messages converse", takes_seed=False, efforts=_efforts("low", "max"), formats=("schema",),
         takes_repeated_tools=False, cache_sections=CACHE_SECTIONS),
    _Row("messages", call_id=re.compile(r"[a-zA-Z0-9_-]+"), takes_tool_references=True,
         takes_top_k=True),
    _Row("converse", call_id=re.compile(r"[a-zA-Z0-9_.:-]{1,64}"), tool_name=_NAME_OF_64,
         most_temperature=1, takes_tool_choice_none=False, betas=NOTHING, file_types=_OFFICE_FILES),
    _Row("gemini", tool_name=re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,63}"), most_stops=5,
         efforts=_efforts("minimal", "xhigh"), takes_top_k=True, takes_repeated_tools=False,
         file_types=ANYTHING, needs_signed_calls=True, flags_server_tools=True, betas=NOTHING),
)

_OPENAI_APIS = "chat responses"
_OPENAI_HOSTS = "openai azure.ai.openai azure.ai.inference"
_GPT = r"(^|^ft:|openai\.)"  # A name such as "openai/gpt-5" is a router's, which adapts by itself.
_REASONS = rf"{_GPT}(gpt-[56]|o[134]\b|codex-mini)"
_WHILE_GPT_REASONS = {"temperature": 1.0, "top_p": 1.0} | dict.fromkeys(
    ("presence_penalty", "frequency_penalty", "logit_bias", "logprobs", "top_logprobs"), math.inf
)
_OPENAI = (
    # Its reasoning models refuse the older name for the limit, while Ollama ignores the newer.
    _Row(_OPENAI_APIS, on=_OPENAI_HOSTS, max_tokens_fields=("max_completion_tokens", "max_tokens"),
         tool_name=_NAME_OF_64, needs_object_root=True, needs_complete_schemas=True,
         needs_plain_patterns=True, needs_the_word_json=True, takes_unsigned_reasoning=False,
         betas=NOTHING),
    _Row(_OPENAI_APIS, on="openai azure.ai.openai",
         shared_fields=("prompt_cache_key", "prompt_cache_retention", "safety_identifier"),
         unknown_fields=_LOCAL_SAMPLING | field_keys("thinking cache_control input_type")),
    _Row("chat", on=_OPENAI_HOSTS, call_id=re.compile(r".{1,40}", re.DOTALL), most_stops=4),
    _Row("responses", on=_OPENAI_HOSTS, least_tokens=16),
    _Row(_OPENAI_APIS, rf"{_GPT}(chat)?gpt-(3\.5|4)", efforts=()),
    _Row(_OPENAI_APIS, rf"{_GPT}(gpt-[34]|o[134]\b)", on=_OPENAI_HOSTS,
         unknown_fields=field_keys("verbosity")),
    _Row(_OPENAI_APIS, rf"{_GPT}gpt-(3\.5|4-turbo)", most_tokens=4096, formats=("json",)),
    _Row(_OPENAI_APIS, rf"{_GPT}(chat)?gpt-4o", most_tokens=16_384),
    _Row(_OPENAI_APIS, rf"{_GPT}gpt-4\.1", most_tokens=32_768),
    _Row(f"{_OPENAI_APIS} converse", _REASONS, most_stops=0, thinks_by_default=True,
         least_while_thinking=_WHILE_GPT_REASONS),
    _Row(_OPENAI_APIS, rf"{_GPT}o[134]\b", efforts=_efforts("low", "high"), most_tokens=100_000),
    _Row(_OPENAI_APIS, rf"{_GPT}o1-(mini|preview)", efforts=(), system_turns="none"),
    _Row(_OPENAI_APIS, rf"{_GPT}gpt-5", efforts=_efforts("minimal", "high"), most_tokens=128_000),
    _Row(_OPENAI_APIS, rf"{_GPT}gpt-5\.[1-5]", efforts=("none", *_efforts("low", "xhigh"))),
    _Row(_OPENAI_APIS, rf"{_GPT}gpt-5\.[1-4](?!.*(codex|pro|chat))", thinks_by_default=False),
    _Row(_OPENAI_APIS, rf"{_GPT}gpt-5\.1", efforts=("none", *_efforts("low", "high"))),
    _Row(_OPENAI_APIS, rf"{_GPT}gpt-5(\.1)?-codex", efforts=_efforts("low", "high")),
    _Row(_OPENAI_APIS, rf"{_GPT}gpt-5\.(1-codex-max|2-codex)", efforts=_efforts("low", "xhigh")),
    _Row(_OPENAI_APIS, rf"{_GPT}gpt-5-pro", efforts=("high",), most_tokens=272_000),
    _Row(_OPENAI_APIS, rf"{_GPT}gpt-5\.\d-pro", efforts=_efforts("medium", "xhigh")),
    _Row(_OPENAI_APIS, rf"{_GPT}gpt-5\.\d-chat", efforts=("medium",), most_tokens=16_384),
    _Row(_OPENAI_APIS, rf"{_GPT}gpt-5-chat", efforts=(), most_tokens=16_384,
         thinks_by_default=False),
    _Row(_OPENAI_APIS, rf"{_GPT}gpt-(5\.6|6)", efforts=("none", *_efforts("low", "max"))),
    _Row(_OPENAI_APIS, rf"{_GPT}gpt-6(\.\d)?-astra|{_GPT}gpt-6\.\d-sol",
         efforts=_efforts("low", "max")),
    _Row("chat", r"^gpt-5\.[45]", on=_OPENAI_HOSTS, effort_beside_tools="unset"),
    _Row("chat", r"^gpt-(5\.6|6)", on=_OPENAI_HOSTS, effort_beside_tools="none"),
    _Row(_OPENAI_APIS, r"gpt-oss", efforts=_efforts("low", "high"), thinks_by_default=True),
)

# Rows for any maker on Bedrock. An id that names none, such as a profile's ARN, has none of them.
_BEDROCK = (
    _Row("converse", r"[a-z0-9]\.[a-z]", takes_attachments_in_results=False, cache_sections=(),
         efforts=()),
    _Row("converse", r"(meta|mistral|writer)\.", takes_reasoning=False),
    _Row("converse", r"(meta|writer|cohere|ai21)\.|deepseek\.r1", forced_tools="never"),
    _Row("converse", r"(meta|writer|cohere|ai21|xai)\.|deepseek\.r1|amazon\.(nova|titan)",
         formats=(), most_strict_tools=0),
    _Row("converse", r"(qwen|google|zai|moonshot(ai)?|xai|minimax|nvidia|openai)\.|deepseek\.v3"
         r"|mistral\.(devstral|magistral|ministral-3|mistral-large-3|voxtral)", most_stops=0),
    _Row("converse", r"meta\.", most_tokens=8192),
    _Row("converse", r"mistral\.", call_id=_NINE_CHARACTERS),
    _Row("converse", r"writer\.", takes_result_status=False),
    _Row("converse", r"amazon\.nova", takes_text_beside_results=True, needs_object_root=True,
         takes_attachments_in_results=True, takes_unsigned_reasoning=False,
         cache_sections=("system", "messages"), takes_cache_lifetime=False,
         tool_name=re.compile(r"[a-zA-Z][a-zA-Z0-9_]{0,63}")),
    _Row("converse", r"amazon\.nova-(micro|lite|pro)", most_tokens=10_000),
    _Row("converse", r"amazon\.nova-premier", most_tokens=32_000),
    _Row("converse", r"amazon\.nova-2", most_tokens=65_535, efforts=_efforts("low", "high"),
         efforts_beside_limits=("low", "medium"), thinking_off={},
         thinking_on={_OWN_FIELDS: {"reasoningConfig": {"type": "enabled"}}},
         effort_path=(_OWN_FIELDS, "reasoningConfig", "maxReasoningEffort")),
    _Row("converse", r"openai\.gpt-oss|deepseek\.v3", efforts=_efforts("low", "high"),
         effort_path=(_OWN_FIELDS, "reasoning_effort")),
    _Row("converse", r"deepseek\.v3", thinking_off={}),
    _Row("converse", r"openai\.gpt-[56]|xai\.", efforts=_efforts("low", "high"),
         effort_path=(_OWN_FIELDS, "reasoning", "effort"), unknown_fields=_SAMPLING),
    _Row("converse", r"openai\.gpt-[56]", efforts=_efforts("low", "xhigh")),
    _Row("converse", r"qwen\.qwen3(?!-coder)", efforts=("none", *_efforts("low", "high")),
         effort_path=(_OWN_FIELDS, "reasoning_config"), forced_tools="without_thinking"),
    *(_Row("converse", maker, embedder=maker) for maker in ("nova", "cohere", "titan")),
)

_CLAUDE_APIS = "messages converse"
_CLAUDE = r"claude-(opus|sonnet|haiku|fable|mythos)"
_FIRST_CLAUDE_4 = rf"{_CLAUDE}-4(-[01]\b|-20|@|$)|claude-4-"
_CLOUDS_REFUSE = "oauth|prompt-caching-scope|redact-thinking|advisor-tool|files-api|skills|mcp-"
WHILE_CLAUDE_THINKS = {"temperature": 1.0, "top_p": 0.95, "top_k": math.inf}
_ANTHROPIC = (
    _Row("messages", on="anthropic gcp.vertex_ai", anthropic_version="2026-10-21"),
    _Row("messages", on="anthropic", takes_unsigned_reasoning=False, can_skip_stale_thinking=True,
         takes_billing_line=True, needs_object_root=True),
    _Row("messages", on="anthropic aws.anthropic aws.bedrock gcp.vertex_ai",
         takes_one_key_header=True),
    _Row("messages", on="gcp.vertex_ai", anthropic_version_for_sampling="vertex-2023-10-16"),
    _Row("messages", on="aws.bedrock gcp.vertex_ai", betas=re.compile(rf"(?!{_CLOUDS_REFUSE}).+"),
         renamed_betas={"advanced-tool-use-2025-11-20": "tool-search-tool-2025-10-19"}),
    _Row(_CLAUDE_APIS, r"claude|anthropic\.", is_claude=True, most_temperature=1, takes_top_k=True,
         least_while_thinking=WHILE_CLAUDE_THINKS, stop_sequence=re.compile(r"\s*\S.*", re.DOTALL),
         needs_object_root=True, most_strict_tools=20, efforts=_efforts("low", "max"),
         argument_name=re.compile(r"[a-zA-Z0-9_.-]{1,64}")),
    _Row("messages", r"claude", tool_name=re.compile(r"[a-zA-Z0-9_-]{1,128}"),
         takes_billing_line=True),
    _Row("messages", on="aws.bedrock", takes_billing_line=False),
    _Row("converse", r"claude|anthropic\.", call_id=_NAME_OF_64, takes_text_beside_results=True,
         takes_attachments_in_results=True, takes_unsigned_reasoning=False,
         cache_sections=CACHE_SECTIONS,
         betas=re.compile(r"(context-1m|interleaved-thinking|output-128k|computer-use|effort"
                          r"|fine-grained-tool|thinking-(binding|display)).*")),
    _Row(_CLAUDE_APIS, rf"claude-3|{_CLAUDE}-4-5|{_FIRST_CLAUDE_4}", efforts=(), most_tokens=64_000,
         thinking_types=("enabled", "disabled"), system_turns="first"),
    _Row(_CLAUDE_APIS, rf"claude-3|{_FIRST_CLAUDE_4}", formats=(), most_strict_tools=0,
         takes_tool_references=False),
    _Row("converse", rf"claude-3|{_FIRST_CLAUDE_4}", takes_cache_lifetime=False),
    _Row(_CLAUDE_APIS, r"claude-3-5", most_tokens=8192, thinking_types=()),
    _Row(_CLAUDE_APIS, r"claude-3-[a-z]", most_tokens=4096, thinking_types=()),
    _Row("converse", r"claude-(v\d|instant|3-[a-z]|3-5-sonnet-202406)", cache_sections=()),
    _Row(_CLAUDE_APIS, r"claude-opus-4(-[01]\b|-20|@|$)", most_tokens=32_000),
    _Row("messages", r"claude-opus-4-1\b", formats=("schema",), most_strict_tools=20),
    _Row(_CLAUDE_APIS, rf"{_CLAUDE}-4-[156]\b", takes_temperature_with_top_p=False),
    _Row("messages", r"claude-opus-4-5", efforts=_efforts("low", "high")),
    _Row(_CLAUDE_APIS, rf"{_CLAUDE}-(4-[678]|5)", most_tokens=128_000, takes_prefill=False),
    _Row(_CLAUDE_APIS, rf"{_CLAUDE}-4-6", efforts=(*_efforts("low", "high"), "max"),
         thinking_types=("adaptive", "enabled", "disabled")),
    # Sonnet 5 accepts a later system turn, and then ignores it.
    _Row(_CLAUDE_APIS, rf"{_CLAUDE}-4-[67]|claude-sonnet-5(?!-\d\b)", system_turns="first"),
    _Row(_CLAUDE_APIS, rf"{_CLAUDE}-(4-[78]|5)", thinking_types=("adaptive", "disabled"),
         unknown_fields=_SAMPLING),
    _Row(_CLAUDE_APIS, rf"{_CLAUDE}-5", thinks_by_default=True),
    _Row(_CLAUDE_APIS, r"claude-((fable|mythos)-5|opus-5-[56]|sonnet-5-6)",
         thinking_types=("adaptive",)),
    _Row(_CLAUDE_APIS, r"claude-sonnet-5-5", thinking_types=("adaptive", "between_tools")),
    _Row(_CLAUDE_APIS, r"claude-((fable|mythos)-5-[12]|(opus|sonnet)-5-[56])\b",
         forced_tools="never"),
    _Row("messages", r"claude-(opus|sonnet)-5-6", on="anthropic", most_strict_tools=256),
    _Row("converse", r"claude-fable-5", formats=(), most_strict_tools=0),
    _Row("chat", r"^anthropic/", on="openrouter", cache_sections=CACHE_SECTIONS),
)

_GOOGLE_APIS, _GOOGLE_HOSTS = "gemini chat", "gcp.gemini gcp.vertex_ai"
_GEMINI = r"(^|models/)gemini-"
_GOOGLE = (
    _Row(f"{_GOOGLE_APIS} responses", on=_GOOGLE_HOSTS, needs_complete_schemas=True, betas=NOTHING),
    _Row(_OPENAI_APIS, on="gcp.gemini", texts_in_a_batch=100),
    _Row("gemini", on="gcp.vertex_ai", embedder="predict", texts_in_a_batch=250),
    _Row("gemini", _GEMINI, on="gcp.vertex_ai", embedder="content"),
    _Row("gemini", rf"{_GEMINI}.*-001$", on="gcp.vertex_ai", embedder="predict",
         texts_in_a_batch=1),
    _Row(_GOOGLE_APIS, rf"{_GEMINI}(2\.5|3)", most_tokens=65_536),
    _Row("gemini", rf"{_GEMINI}(2\.5|3)", on="gcp.vertex_ai", most_tokens=65_535),
    _Row(_GOOGLE_APIS, rf"{_GEMINI}(2\.5|3|4)(?!.*(lite|image))", thinks_by_default=True),
    _Row("gemini", r"gemini-[12]\b", needs_signed_calls=False, flags_server_tools=False,
         takes_format_beside_tools=False),
    _Row(_GOOGLE_APIS, rf"{_GEMINI}(1|2\.0)", efforts=(), most_tokens=8192),
    _Row("gemini", r"gemini-2\.5", efforts=EFFORTS, thinking_budgets=(0, 24_576)),
    _Row("gemini", r"gemini-2\.5-pro", thinking_budgets=(128, 32_768)),
    _Row("gemini", r"gemini-2\.5-flash-image|gemma-[123]", efforts=()),
    _Row("gemini", r"gemma-[123]", system_turns="none", formats=()),
    _Row(_GOOGLE_APIS, rf"{_GEMINI}3", efforts=_efforts("minimal", "high")),
    _Row(_GOOGLE_APIS, rf"{_GEMINI}(3[\d.]*-pro|3\.[78]-flash|4-)",
         efforts=_efforts("low", "high")),
    _Row(_GOOGLE_APIS, rf"{_GEMINI}3-pro", efforts=("low", "high")),
    _Row(_GOOGLE_APIS, rf"{_GEMINI}4-(hydrogen|neon)", efforts=_efforts("low", "xhigh")),
    _Row("gemini", r"gemma-4|gemini-3\.1-flash-lite-image", efforts=("minimal", "high")),
    _Row("chat", r"gemini-[3-9]", on=_GOOGLE_HOSTS, needs_signed_calls=True),
    _Row(_GOOGLE_APIS, rf"{_GEMINI}(3\.[678]|4)", unknown_fields=_PENALTIES),
)

_OTHERS = (
    _Row("chat", on="deepseek moonshot_ai mistral_ai groq", tool_name=_NAME_OF_64, betas=NOTHING),
    _Row("chat", on="deepseek moonshot_ai mistral_ai", takes_developer_role=False),
    _Row("messages", r"deepseek|kimi|qwen|glm|minimax", takes_tool_references=False),
    _Row("chat", on="deepseek", formats=("json",), needs_the_word_json=True, most_stops=16,
         efforts=_efforts("low", "max"), thinking_off=_DISABLED, needs_object_root=True),
    _Row("chat", r"deepseek-(v4|flash|reasoner)", on="deepseek", thinks_by_default=True,
         most_tokens=393_216, forced_tools="without_thinking", needs_reasoning_with_calls=True),
    _Row("chat", r"deepseek-reasoner", on="deepseek", thinking_off=None),
    _Row("chat", on="moonshot_ai", tool_name=PORTABLE_NAME, most_temperature=1, most_stops=5,
         forced_tools="without_thinking", needs_object_root=True),
    _Row("chat", r"kimi-(k2\.[5-9]|k3|.*thinking)", on="moonshot_ai", thinks_by_default=True,
         needs_reasoning_with_calls=True, efforts=_efforts("low", "max")),
    _Row("chat", r"kimi-(k2\.[5-9]|k3)", on="moonshot_ai", unknown_fields=_SAMPLING | _PENALTIES),
    _Row("chat", r"kimi-k2\.[56]", on="moonshot_ai", thinking_off=_DISABLED),
    _Row(_OPENAI_APIS, on="mistral_ai", dimensions_field="output_dimension"),
    _Row("chat", on="mistral_ai", call_id=_NINE_CHARACTERS, seed_field="random_seed",
         takes_document_urls=True, needs_strict_turns=True, most_temperature=1.5,
         unknown_fields=_LOCAL_SAMPLING | field_keys("user thinking logit_bias input_type"),
         unknown_part_fields=field_keys("reasoning_content reasoning cache_control")),
    _Row("chat", r"^(codestral|devstral|ministral|pixtral|voxtral|open-|mistral-large-2)",
         on="mistral_ai", efforts=()),
    _Row("chat", r"^(mistral-(small|medium)|magistral)", on="mistral_ai", efforts=("none", "high")),
    _Row("chat", r"^mistral-large-(4|latest)", on="mistral_ai", efforts=_efforts("low", "high")),
    _Row("chat", on="groq", most_stops=4,
         unknown_part_fields=field_keys("reasoning_content cache_control")),
    _Row("chat", r"qwen", takes_developer_role=False),
    _Row("chat", r"qwen-?3[.-][5-9]\b", system_turns="first"),
    _Row("chat", r"^grok-(4|3-mini)(?!.*non-reasoning)", on="x_ai", most_stops=0,
         unknown_fields=_PENALTIES),
)
# fmt: on

_TABLE = (*_APIS, *_OPENAI, *_BEDROCK, *_ANTHROPIC, *_GOOGLE, *_OTHERS)


def profile_for(api: str, vendor: str, model: str = "") -> Profile:
    """Look up what a model takes. Without a model, return what is true of the whole server."""
    return _look_up(api, vendor, model[-_LONGEST_NAME:].lower())


@lru_cache(maxsize=1024)
def _look_up(api: str, vendor: str, model: str) -> Profile:
    rows = (row for row in _TABLE if row.fits(api, vendor, model))
    return refined(Profile(), (column for row in rows for column in row.columns.items()))


def refined(profile: Profile, columns: Iterable[tuple[str, Any]]) -> Profile:
    """Return the profile with these columns set, in order. Sets are joined."""
    changes: dict[str, Any] = {}
    for name, value in columns:
        if isinstance(value, frozenset):
            value |= changes.get(name, getattr(profile, name))
        changes[name] = value
    return replace(profile, **changes)
