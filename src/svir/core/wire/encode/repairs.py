"""What a vendor's 400 says that the table of models does not.

A repair sets one column of the model's `Profile`, and the request is then fitted again. This module
only suggests repairs, the likeliest first. `Negotiation` tries those that change the request.

A repair is *lasting* if the error states a fact about the model, and only those are remembered. One
about a turn, a tool or a combination of settings serves only its own call.
"""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from svir.core.errors import Error
from svir.core.wire.common.fields import mapping
from svir.core.wire.encode.fit.fitting import OPTIONS_WITHIN_FIELDS, Fitting
from svir.core.wire.encode.fit.settings import HIGHEST_TEMPERATURE
from svir.core.wire.encode.models.profile import (
    EFFORTS,
    NOTHING,
    PORTABLE_NAME,
    field_key,
    field_keys,
)
from svir.core.wire.encode.models.table import WHILE_CLAUDE_THINKS


@dataclass(frozen=True, slots=True)
class Repair:
    column: str
    value: Any
    is_lasting: bool = field(default=False, compare=False)


# The words of an error, and the repair for them. These are compiled when they are first needed.
_ABOUT_THE_MODEL: tuple[tuple[str, str, object], ...] = (
    (r"top_?p\W* cannot both be", "takes_temperature_with_top_p", False),
    (r"set to 1 when thinking|when thinking is enabled.{0,40}top_[pk]|top_[pk]\W must be.{0,50}"
     r"when thinking", "least_while_thinking", WHILE_CLAUDE_THINKS),
    (r"tools with reasoning_effort are not supported.*'none'", "effort_beside_tools", "none"),
    (r"tools with reasoning_effort are not supported", "effort_beside_tools", "unset"),
    (r"not support assistant message prefill", "takes_prefill", False),
    (r"system message must be at the beginning|unexpected role \W*system\W*(\.|$)"
     r"|role \W*system\W* is not supported on this model", "system_turns", "first"),
    (r"system role not supported|does not support 'system' with this model"
     r"|developer instruction is not enabled|doesn't support system messages",
     "system_turns", "none"),
    (r"unexpected message role|unknown variant \W*developer|does not support 'developer'",
     "takes_developer_role", False),
    (r"model does(n't| not) support (the )?tool_?choice"
     r"|tool_choice.{0,60}not supported for this model", "forced_tools", "never"),
    (r"missing a thought_signature", "needs_signed_calls", True),
    (r"include_server_side_tool_invocations to use", "flags_server_tools", True),
    (r"unknown name \W*include_?server_?side", "flags_server_tools", False),
    (r"response_format type is unavailable|json_schema\W* is not supported with this model"
     r"|model does not support response format \W*json_schema", "formats", ("json",)),
    (r"json mode is not enabled|json_object\W* is not supported with this model"
     r"|does not support output format", "formats", ()),
    (r"function calling with a response mime type", "takes_format_beside_tools", False),
    (r"must contain the word \W*json", "needs_the_word_json", True),
    (r"ttl.{0,60}\b(only|anthropic)", "takes_cache_lifetime", False),
    (r"did not allow prompt caching", "cache_sections", ()),
    (r"penalty is not enabled", "unknown_fields",
     frozenset({"presencepenalty", "frequencypenalty"})),
)  # fmt: skip
_ABOUT_THE_REQUEST: tuple[tuple[str, str, object], ...] = (
    (r"\b(role|messages?)\b.{0,80}\bsystem\b|\bsystem\b.{0,40}\b(role|messages?)\b"
     r"|messages\.\d+\.role", "system_turns", "first"),
    (r"\bdeveloper\b|messages\W\d+\W+role", "takes_developer_role", False),
    (r"roles must alternate", "system_turns", "first"),
    (r"roles must alternate|successive user or assistant", "needs_alternating_turns", True),
    (r"unexpected role 'user' after role 'tool'|expected last role user or tool",
     "needs_strict_turns", True),
    (r"must end with a user message|\bprefill\b", "takes_prefill", False),
    (r"tool call id was", "call_id", re.compile(r"[a-zA-Z0-9]{9}")),
    (r"(tool_call_id|call_id|tool_calls\S{0,8}\.id)\W.{0,40}too long",
     "call_id", re.compile(r"[a-zA-Z0-9_-]{1,40}")),
    (r"(tools?|function)\S{0,40}\Wname\W.{0,80}(too long|pattern|must|invalid|constraint|at most)"
     r"|invalid (function|tool) name|function name was", "tool_name", PORTABLE_NAME),
    (r"property keys should match", "argument_name", PORTABLE_NAME),
    (r"tool names must be unique|duplicate (function|tool)", "takes_repeated_tools", False),
    (r"expected \W*thinking\W* or", "thinking_types", ()),
    (r"tool[_ ]?choice", "forced_tools", "never"),
    (r"at the top level|must be a json schema of \W*type\W+object", "needs_object_root", True),
    (r"schema missing (items|properties)|items: missing field", "needs_complete_schemas", True),
    (r"is not a \W*regex|regex lookaround", "needs_plain_patterns", True),
    (r"too many strict tools|schemas? (is too complex|contains too many)|grammar is too large"
     r"|strict\W.{0,40}not (permitted|supported)|not support strict", "most_strict_tools", 0),
    (r"schemas? (is too complex|contains too many)|grammar is too large"
     r"|(doesn't|does not) support.{0,30}(outputconfig|textformat|structured output)"
     r"|output_config\.format: extra inputs", "formats", ()),
    (r"response_format\.type\W* must be \W*json_schema", "formats", ("schema",)),
    (r"tool_reference", "takes_tool_references", False),
    (r"reasoning_content\W.{0,60}(missing|passed back)|missing \W*reasoning_content",
     "needs_reasoning_with_calls", True),
    (r"unknown variant \W*image_url|image input is not|(not|doesn't) support.{0,20}\bimage",
     "takes_images_from_tools", False),
    (r"\bttl\b", "takes_cache_lifetime", False),
    (r"toolconfig\S{0,20} extraneous key \Wcachepoint", "cache_sections", ("system", "messages")),
    (r"cachepoint|cache_control", "cache_sections", ()),
)  # fmt: skip
_UNVERIFIED = (
    r"invalid_encrypted_content|encrypted content.{0,80}could not be (verified|decrypted)"
    r"|bound to a different conversation|invalid `?signature`? in `?thinking"
    r"|(corrupted|invalid) thought.signature|thought.signature is not valid"
    r"|(doesn't|does not) support.{0,60}\b(reasoning ?content|signature)"
)
_LACKS = (
    r"unsupported|unknown|unrecognized|unexpected|extraneous|extra (input|field)|deprecated"
    r"|n(o|')t (be )?(support|permit|allow|enable|compatible|available)|\bonly\b|incompatible"
)
_FILLER = r"(\W{1,3}(request|arguments?|parameters?|fields?|key|name|property|supplied|in|body)\b)*"
_LACKS_THE_FIELD = (
    rf"(unsupported|unknown|unrecognized|unexpected|extraneous){_FILLER}\W{{1,4}}FIELD"
    rf"|n(o|')t support( the)?{_FILLER}\W{{1,3}}FIELD"
    rf"|FIELD{_FILLER}\W{{1,3}}(is |are )?"
    r"(not (supported|permitted|enabled)|unsupported|deprecated)"
    r"|FIELD: extra inputs|extra inputs are not permitted \(in (body\.)?FIELD"
    r"|FIELD.{0,60}\bonly (the default|[\d.]+ is allowed)"
)
_HAS_A_CONDITION = (
    r"\b(when|while|unless|if|together|both|combination|mode|tools with)\b"
    r"|\bwith \W?(thinking|reasoning|tools|function|response|stream)"
)
# A complaint that goes on, as in "not supported with images", is about the model only if what
# follows is the model or its server.
_IS_QUALIFIED = (
    r"(support(ed)?( \S+)?|allowed|permitted|available|enabled|\d( \w+)?( tokens)?)\W? "
    r"(with|without|for|in|on|during|using|alongside) "
    r"(?!((this|these|the|that|your|current|selected|requested|specified) ){0,2}"
    r"((\S+ )?\W?(models?|api|endpoint|deployment|server|provider)\b|\W?[\w./:-]{0,60}\d))"
    r"\W?(?P<what>[\w./:-]*\w)"
)
_COLUMNS_WITHOUT_A_CONDITION = ("forced_tools", "formats", "takes_prefill", "system_turns")
_NAMES_A_PART = r"\w\[\d+\]|[a-z][./]\d+[./:]"
_NAMES_THE_LIMIT = r"max\w{0,12}tokens|maximum tokens"
_HIGHEST = (
    r"\d > (\d{3,7})\b|\[1, ?(\d{3,7})\]|to (\d{3,7}) \(exclusive\)|between 1 and (\d{3,7})\b"
    r"|greater than max_model_len\D{1,20}(\d{3,7})\b"
    r"|(?:<=|at most|or equal to|limit of|exceed|maximum value(?: \S+ \S+)? is)\W{1,3}(\d{3,7})\b"
)
_ROOM = r"context length is (\d{3,8}) tokens.{0,80}?(?:\(|has )(\d{1,8}) (?:in the mess|input tok)"
_LEAST_USEFUL_ROOM = 1024
_HIGHEST_MINIMUM = 64
_SHORTEST_QUOTATION = 24
_PATH = r"[a-z_][\w-]*(?:\.[\w-]+)*"
_ECHOED_KEY = r"""[{,]\s*\\?["']\w+\\?["']\s*:"""
_EFFORT_KEYS = field_keys(
    "effort reasoning_effort max_reasoning_effort reasoning reasoning_config think thinking "
    "thinking_level thinking_config"
)
_STOP_KEYS = ("stop", "stopsequences")
_SAMPLING_KEYS = {"temperature": "temperature", "topp": "top_p", "topk": "top_k"}
_SETTING_KEYS = frozenset(
    {*_SAMPLING_KEYS, *OPTIONS_WITHIN_FIELDS, "paralleltoolcalls", "inputtype", "truncate", "task"}
)
# Leaving one of these out would change what the caller asked for, and not just how.
_NEVER_LEFT_OUT = frozenset({"role", "type", "websearchoptions", "safetysettings", "mcpservers"})


class Refusal:
    """A 400 or a 422, and the request that got it.

    Args:
        body: The bytes that were sent.
        passed: The names of the passthrough fields in them, at any depth.
    """

    def __init__(
        self, error: Error, fitting: Fitting, body: bytes, passed: Collection[str]
    ) -> None:
        self._fit, self._profile, self._body = fitting, fitting.profile, body.lower()
        self._passed = frozenset(map(field_key, passed)) - _NEVER_LEFT_OUT
        self._code = (error.code or "").lower()
        # Some servers repeat the request's JSON, whose keys they are not complaining of.
        self._said = re.sub(_ECHOED_KEY, " ", (error.server_message or "").lower())
        names = (path.rpartition(".")[2] for path in re.findall(_PATH, self._said))
        self._names = {field_key(name): name for name in names}
        for key in _keys_within(fitting.request.extra):  # `extra` is never adjusted.
            self._names.pop(field_key(key), None)
        self._names_a_part = re.search(_NAMES_A_PART, self._said) is not None
        qualifiers = {found["what"] for found in re.finditer(_IS_QUALIFIED, self._said)}
        self._is_unconditional = not (
            self._names_a_part
            or re.search(_HAS_A_CONDITION, self._said)
            or qualifiers - {fitting.request.model.lower()}
        )

    def repairs(self) -> Iterator[Repair]:
        yield from self._for_signatures()
        for words, column, value in _ABOUT_THE_MODEL:
            if found := self._says(words):
                # A condition beside these words, such as "when thinking", limits them to this call.
                has_condition = re.search(_HAS_A_CONDITION, self._said.replace(found[0], " "))
                is_conditional = has_condition and column in _COLUMNS_WITHOUT_A_CONDITION
                yield Repair(column, value, not (is_conditional or self._was_sent(found[0])))
        yield from self._for_betas()
        yield from self._for_max_tokens()
        yield from self._for_thinking()
        yield from self._for_effort()
        yield from self._for_fields_that_svir_chose()
        yield from self._for_settings()
        for words, column, value in _ABOUT_THE_REQUEST:
            if self._says(words):
                yield Repair(column, value)

    def repairs_for_an_overflow(self) -> Iterator[Repair]:
        """Some servers count `max_tokens` against the context, though the prompt itself fits."""
        if (sizes := self._says(_ROOM)) and int(sizes[1]) - int(sizes[2]) >= _LEAST_USEFUL_ROOM:
            yield Repair("most_tokens", int(sizes[1]) - int(sizes[2]))

    def _says(self, words: str) -> re.Match[str] | None:
        """Find words in the error, unless they are part of a quotation from the request."""
        if (found := re.search(words, self._said)) is None:
            return None
        start, end = found.span()
        margin = max(_SHORTEST_QUOTATION - len(found[0]), 0)
        passages = self._said[max(start - margin, 0) : end], self._said[start : end + margin]
        is_quoted = any(len(p) >= _SHORTEST_QUOTATION and self._was_sent(p) for p in passages)
        return None if is_quoted else found

    def _was_sent(self, text: str) -> bool:
        return text.encode(errors="replace") in self._body

    def _says_the_model_lacks(self, name: str) -> bool:
        words = _LACKS_THE_FIELD.replace("FIELD", rf"(?<![\w-]){re.escape(name)}(?![\w\[]|\.\w)")
        # A tool or a schema's property may have the same name as the setting.
        is_sent_once = self._body.count(f'"{name}":'.encode()) <= 1
        is_sent_once &= f'"name":"{name}"'.encode() not in self._body
        has_own_version = "anthropic-version" in self._fit.request.headers
        is_plain = self._is_unconditional and is_sent_once and not has_own_version
        found = self._says(words)
        return is_plain and found is not None and not self._was_sent(found[0])

    def _for_signatures(self) -> Iterator[Repair]:
        if not re.search(_UNVERIFIED, f"{self._code} {self._said}"):
            return
        # Blocks that were made after a history was trimmed are valid, so first try to keep those.
        if self._profile.can_skip_stale_thinking and "different conversation" in self._said:
            yield Repair("skips_stale_thinking", True)
        elif turn := re.search(r"messages\.(\d{1,6})\.", self._said):
            is_first_try = self._profile.last_stale_turn is None
            yield from [Repair("last_stale_turn", int(turn[1]))] * is_first_try
        yield Repair("takes_signatures", False)

    def _for_betas(self) -> Iterator[Repair]:
        if "beta" not in self._said:
            return
        named = frozenset(each for each in self._fit.betas if field_key(each) in self._names)
        if named:
            yield Repair("refused_betas", named, is_lasting="unexpected value" in self._said)
        yield Repair("betas", NOTHING)

    def _for_max_tokens(self) -> Iterator[Repair]:
        if not re.search(_NAMES_THE_LIMIT, self._said):
            return
        is_lasting = self._is_unconditional and not re.search(
            r"budget|\b(inputs?|prompt|messages|remaining|left|available|afford|this request)\b",
            self._said,
        )
        if "budget" not in self._said and (found := self._says(_HIGHEST)):
            most = int(next(filter(None, found.groups()))) - ("exclusive" in found[0])
            if most < (self._profile.most_tokens or math.inf):
                yield Repair("most_tokens", most, is_lasting and not self._was_sent(found[0]))
        found = self._says(r"(?:value >=|at least) (\d{1,2})\b")
        if found and int(found[1]) <= _HIGHEST_MINIMUM:
            yield Repair("least_tokens", int(found[1]), is_lasting)

    def _for_thinking(self) -> Iterator[Repair]:
        kind = (self._fit.thinking or {}).get("type")
        if kind not in self._profile.thinking_types:
            return
        if self._says(rf"(type\.{kind}\W*|{kind} thinking) is not supported|tag \W{kind}\W found"):
            others = tuple(each for each in self._profile.thinking_types if each != kind)
            yield Repair("thinking_types", others, self._is_unconditional)

    def _for_effort(self) -> Iterator[Repair]:
        level = (self._fit.effort or "").lower()
        names = [name for key, name in self._names.items() if key in _EFFORT_KEYS]
        if self._fit.thinking_budget is not None and "budget" in self._said:
            if bounds := self._says(r"(?:from|between) (\d{1,6}) (?:to|and) (\d{1,6})"):
                yield Repair("thinking_budgets", (int(bounds[1]), int(bounds[2])))
            yield Repair("efforts", ())
        if level not in EFFORTS or not names or "toolchoice" in self._names:
            return
        mentioned = [each for each in EFFORTS if each in self._names]
        # An error that lists the levels that are allowed need not repeat the one that was sent.
        others = tuple(each for each in mentioned if each != level)
        if len(others) > 1:
            yield Repair("efforts", others, self._is_unconditional)
        if mentioned or "value" in self._names:
            is_lasting = self._is_unconditional and level in mentioned
            yield Repair("refused_efforts", frozenset([level]), is_lasting)
        elif self._says(_LACKS):
            yield Repair("efforts", (), any(map(self._says_the_model_lacks, names)))

    def _for_fields_that_svir_chose(self) -> Iterator[Repair]:
        """svir can do without these fields, so any complaint of one is enough."""
        # "include" is also an everyday verb, as in "the input must include the word json".
        include = r"(?<!must )(?<!not )(?<!to )(?<!should )(?<!please )\binclude\b"
        for name, words in (
            ("stream_options", r"\bstream_options\b"),
            ("encoding_format", r"\b(encoding_format|base64)\b"),
            ("include", rf"{include}|reasoning\.encrypted_content"),
            ("summary", r"reasoning[. ]summar(y|ies)"),
        ):
            found = re.search(words, self._said)
            if found and name not in self._fit.request.extra:
                is_only_ours = self._body.count(found[0].encode()) <= 1
                is_lasting = is_only_ours and name not in self._fit.fields
                # A caller chooses the summary, so an error that names its value is about that.
                chosen = mapping(self._fit.fields.get("reasoning")).get(name)
                is_lasting &= chosen is None or str(chosen).lower()[:20] not in self._said
                is_lasting = is_lasting or self._says_the_model_lacks(name)
                yield Repair("unknown_fields", frozenset([field_key(name)]), is_lasting)
        first, other = self._profile.max_tokens_fields
        is_named = field_key(first) in self._names
        if is_named and (self._says_the_model_lacks(first) or self._says(rf"use \W?{other}")):
            yield Repair("unknown_fields", frozenset([field_key(first)]), self._is_unconditional)

    def _for_settings(self) -> Iterator[Repair]:
        temperature, is_lacking = self._fit.request.temperature or 0, self._says(_LACKS)
        if "temperature" in self._names:
            if temperature > HIGHEST_TEMPERATURE:
                return
            bound = self._says(r"(?:<=|or equal to|0\.\.|0(?:\.0)?(?:,| and| to)) ?(1(?:\.\d+)?)\b")
            if bound:
                yield Repair("most_temperature", float(bound[1]), self._is_unconditional)
        for key, name in self._names.items():
            if key in _STOP_KEYS:
                yield Repair("most_stops", 0, self._says_the_model_lacks(name))
            elif is_lacking and (key in _SETTING_KEYS or key in self._passed):
                yield from self._for_a_field(key, self._says_the_model_lacks(name))

    def _for_a_field(self, key: str, is_lasting: bool) -> Iterator[Repair]:
        if key in _SAMPLING_KEYS and self._fit.thinks:  # It may take the setting at other times.
            least = {**self._profile.least_while_thinking, _SAMPLING_KEYS[key]: math.inf}
            yield Repair("least_while_thinking", least, is_lasting)
        if not self._names_a_part:
            yield Repair("unknown_fields", frozenset([key]), is_lasting)
        yield Repair("unknown_part_fields", frozenset([key]))


def _keys_within(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from _keys_within(item)
