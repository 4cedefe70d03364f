"""The columns of the table of models."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from svir.core.model.values import EMPTY

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
CACHE_SECTIONS = ("tools", "system", "messages")
ANYTHING, NOTHING = re.compile(r".+", re.DOTALL), re.compile(r"(?!)")
PORTABLE_NAME = re.compile(r"[a-zA-Z][a-zA-Z0-9_-]{0,63}")
"""A tool's name that every vendor takes."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    """What one model takes, through one API, on one server. The defaults change nothing."""

    # Settings.

    unknown_fields: frozenset[str] = frozenset()
    """The settings and top-level fields that it refuses, as `field_key` spells them."""
    unknown_part_fields: frozenset[str] = frozenset()
    """The same for the fields of turns, parts and tools."""
    shared_fields: tuple[str, ...] = ()
    """The passthrough fields that it takes from a caller of another API, under the same name."""
    least_tokens: int = 1
    most_tokens: int | None = None
    most_temperature: float | None = None
    takes_temperature_with_top_p: bool = True
    least_while_thinking: Mapping[str, float] = EMPTY
    """While the model thinks, each of these settings must lie between this value and 1."""
    most_stops: int | None = None
    stop_sequence: re.Pattern[str] = ANYTHING
    takes_seed: bool = True
    takes_top_k: bool = False
    """Whether another API's `top_k` has a counterpart here."""
    betas: re.Pattern[str] = ANYTHING
    refused_betas: frozenset[str] = frozenset()
    renamed_betas: Mapping[str, str] = EMPTY

    # Effort and thinking.

    efforts: tuple[str, ...] = EFFORTS
    refused_efforts: frozenset[str] = frozenset()
    efforts_beside_limits: tuple[str, ...] = EFFORTS
    """The efforts that may stand beside `max_tokens` or a sampling setting."""
    effort_beside_tools: Literal["any", "unset", "none"] = "any"
    thinks_by_default: bool = False
    thinking_types: tuple[str, ...] = ("adaptive", "enabled", "disabled", "between_tools")
    """The types of Anthropic's `thinking` that it takes."""
    thinking_budgets: tuple[int, int] | None = None
    """The least and the most, for a Gemini model that takes a budget and no level."""
    thinking_on: Mapping[str, Any] = EMPTY
    """Fields that must go with any effort."""
    thinking_off: Mapping[str, Any] | None = None
    """Fields that stand for the effort "none", where that is not one of its efforts."""
    is_claude: bool = False
    """Whether it thinks only if `thinking` says so, and enforces only Anthropic's schemas."""

    # Tools and schemas.

    tool_name: re.Pattern[str] = ANYTHING
    argument_name: re.Pattern[str] = ANYTHING
    takes_repeated_tools: bool = True
    forced_tools: Literal["always", "without_thinking", "never"] = "always"
    takes_tool_choice_none: bool = True
    most_strict_tools: int | None = None
    takes_tool_references: bool = False
    flags_server_tools: bool = False
    """Gemini must be told when its own tools stand beside functions."""
    needs_object_root: bool = False
    """A schema's root must be an object, and no union."""
    needs_complete_schemas: bool = False
    """An object's schema needs `properties`, and an array's needs `items`."""
    needs_plain_patterns: bool = False
    """A schema's `pattern` may have no lookaround, backreference or Unicode class."""
    formats: tuple[str, ...] = ("json", "schema")
    takes_format_beside_tools: bool = True
    needs_the_word_json: bool = False

    # Turns and parts.

    system_turns: Literal["anywhere", "first", "none"] = "anywhere"
    takes_developer_role: bool = True
    takes_prefill: bool = True
    takes_billing_line: bool = False
    needs_alternating_turns: bool = False
    needs_strict_turns: bool = False
    """Mistral's order: no empty turn, no user straight after a tool, and a prefill is marked."""
    needs_reasoning_with_calls: bool = False
    call_id: re.Pattern[str] = ANYTHING
    file_types: re.Pattern[str] = NOTHING
    """The media types that it takes as inline files, besides images, PDFs and text."""
    takes_images_from_tools: bool = True
    takes_attachments_in_results: bool = True
    takes_text_beside_results: bool = False
    takes_result_status: bool = True
    cache_sections: tuple[str, ...] = ()
    """Where it takes cache marks. A model that caches by itself has none."""
    takes_cache_lifetime: bool = True

    # Earlier turns' reasoning.

    takes_reasoning: bool = True
    takes_unsigned_reasoning: bool = True
    takes_signatures: bool = True
    needs_signed_calls: bool = False
    last_stale_turn: int | None = None
    """The thinking in the turns up to this one no longer verifies."""
    can_skip_stale_thinking: bool = False
    skips_stale_thinking: bool = False

    # The server's own names for things.

    max_tokens_fields: tuple[str, str] = ("max_tokens", "max_completion_tokens")
    """The name to try first on Chat Completions, and then the other."""
    seed_field: str = "seed"
    effort_path: tuple[str, ...] = ("outputConfig", "effort")
    """Where the effort goes in a Converse body."""
    takes_document_urls: bool = False
    takes_one_key_header: bool = False
    anthropic_version: str = "2023-06-01"
    anthropic_version_for_sampling: str = "2023-06-01"

    # Embeddings.

    embedder: str = ""
    dimensions_field: str = "dimensions"
    texts_in_a_batch: int = 2048

    def lacks(self, field: str) -> bool:
        return bool(self.unknown_fields) and field_key(field) in self.unknown_fields

    def lacks_on_parts(self, field: str) -> bool:
        return bool(self.unknown_part_fields) and field_key(field) in self.unknown_part_fields


def field_key(name: str) -> str:
    """One spelling for a field's name, since vendors write both `top_p` and `topP`."""
    return name.replace("_", "").lower()


def field_keys(names: str) -> frozenset[str]:
    return frozenset(map(field_key, names.split()))
