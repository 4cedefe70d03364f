"""A request's passthrough fields: kept for their own API, and mapped or dropped for another."""

from collections.abc import Mapping
from typing import Any

from svir.core.model.parts import PASSTHROUGH, data_of
from svir.core.model.request import Request
from svir.core.model.values import Json

LOWEST_EFFORTS = {"none": "low", "minimal": "low"}  # For the APIs that have nothing lower.

_MIN_THINKING_TOKENS = 1024
_EFFORTS = ((4096, "low"), (16_384, "medium"))
# Servers' own names for the limit on an answer. Most let theirs win over the usual one.
_OTHER_LIMITS = ("n_predict", "num_predict", "max_new_tokens", "max_gen_len", "maxTokens")


class Passthrough:
    """
    Attributes:
        fields: What may be merged into the body.
        dropped: The names of the rest.
        effort: The request's, or the counterpart of another API's `thinking`.
        one_call_at_a_time: Another API's request forbade parallel tool calls.
    """

    def __init__(self, request: Request, api: str) -> None:
        carried = data_of(request).get(PASSTHROUGH)
        fields = dict(carried) if isinstance(carried, Mapping) else {}
        self.fields: Json = {}
        self.dropped: list[str] = []
        self.effort = request.effort
        self.one_call_at_a_time = False
        if request.opaque and request.opaque.api == api:
            self.fields = fields
            if request.max_tokens:
                self._fit(request.max_tokens)
        elif fields:
            self._map(fields)

    def _fit(self, limit: int) -> None:
        for name in _OTHER_LIMITS:
            if self.fields.pop(name, None) is not None:
                self.dropped.append(name)
        for name, key in (("thinking", "budget_tokens"), ("reasoning", "max_tokens")):
            if (_number(self.fields.get(name), key) or 0) < limit:
                continue
            if limit > _MIN_THINKING_TOKENS:
                self.fields[name] = {**self.fields[name], key: limit - 1}
            else:
                del self.fields[name]
                self.dropped.append(name)

    def _map(self, fields: Json) -> None:
        thinking, choice = fields.get("thinking"), fields.get("tool_choice")
        if isinstance(thinking, Mapping) and thinking.get("type") in ("enabled", "adaptive"):
            del fields["thinking"]
            self.effort = self.effort or _effort(_number(thinking, "budget_tokens"))
        if fields.get("parallel_tool_calls") is False:
            self.one_call_at_a_time = fields.pop("parallel_tool_calls") is False
        elif choice == {"disable_parallel_tool_use": True}:
            self.one_call_at_a_time = bool(fields.pop("tool_choice"))
        self.dropped += fields


def thinking_budget(fields: Mapping[str, Any]) -> int:
    return int(_number(fields.get("thinking"), "budget_tokens") or 0)


def _number(setting: object, key: str) -> float | None:
    value = setting.get(key) if isinstance(setting, Mapping) else None
    return value if isinstance(value, int | float) else None


def _effort(budget: float | None) -> str:
    if budget is None:
        return "medium"
    return next((name for most, name in _EFFORTS if budget <= most), "high")
