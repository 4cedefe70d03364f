"""Fitting effort and thinking.

The APIs ask for reasoning in three ways: by an effort, by Anthropic's `thinking`, and by Gemini's
budget. A caller's passthrough fields are read as one `_Wish`, and written in the model's own way.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from svir.core.errors import UnsupportedError
from svir.core.model.message import Message
from svir.core.model.parts import Reasoning, ToolCall, is_signed
from svir.core.model.values import Json
from svir.core.wire.common.fields import mapping
from svir.core.wire.encode.fit.fitting import Fitting, number_in
from svir.core.wire.encode.models.profile import EFFORTS

_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 8192}
_BUDGETS |= dict.fromkeys(("high", "xhigh", "max"), 24_576)
_EFFORTS_BY_BUDGET = ((4096, "low"), (16_384, "medium"))
_LEAST_CLAUDE_BUDGET = 1024
_ROOM_FOR_THE_ANSWER = 8192
_ON, _OFF = ("adaptive", "enabled"), ("disabled", "between_tools")


@dataclass(frozen=True, slots=True)
class _Wish:
    """What the passthrough field `source` asks for. None stands for what it does not say."""

    source: str = ""
    is_on: bool | None = None
    budget: float | None = None
    is_shown: bool | None = None


_NO_WISH = _Wish()


def fit_thinking(fit: Fitting) -> None:
    request = fit.request
    if not (request.effort or request.opaque or request.extra or fit.profile.thinks_by_default):
        return
    if fit.api == "gemini":
        _fit_gemini(fit)
    elif fit.api == "messages" or fit.profile.is_claude:
        _fit_anthropic(fit)
    else:
        _fit_effort_only(fit)


def _wish_in(fields: Mapping[str, Any]) -> _Wish:
    if thinking := mapping(fields.get("thinking")):
        kind = thinking.get("type")
        is_on = True if kind in _ON else False if kind in _OFF else None
        is_shown = bool(is_on) and thinking.get("display") != "omitted"
        return _Wish("thinking", is_on, number_in(thinking, "budget_tokens"), is_shown)
    if config := mapping(fields.get("thinkingConfig")):
        budget = number_in(config, "thinkingBudget")  # With -1, the model decides.
        is_shown = config.get("includeThoughts") is True
        is_on = budget != 0 if budget is not None else is_shown or None
        return _Wish("thinkingConfig", is_on, budget if budget and budget > 0 else None, is_shown)
    if reasoning := mapping(fields.get("reasoning")):
        budget, enabled = number_in(reasoning, "max_tokens"), reasoning.get("enabled")
        is_on = enabled if isinstance(enabled, bool) else True if budget else None
        return _Wish("reasoning", is_on, budget, True if reasoning.get("summary") else None)
    return _NO_WISH


def _adopt(fit: Fitting, wish: _Wish) -> None:
    """Make an effort of another API's wish, unless the request has an effort of its own."""
    turns_off = wish.is_on is False and fit.profile.thinks_by_default
    if wish.is_on or turns_off or wish.source == "thinkingConfig":
        fit.spare.pop(wish.source, None)
    if wish.is_on or turns_off:
        fit.effort = fit.effort or ("none" if turns_off else _effort_for(wish.budget))


def _effort_for(budget: float | None) -> str:
    if budget is None:
        return "medium"
    return next((effort for most, effort in _EFFORTS_BY_BUDGET if budget <= most), "high")


def _use_nearest_effort(fit: Fitting) -> None:
    """Choose the nearest effort, or the cheaper of two. Only "none" turns reasoning off."""
    wanted, request, profile = fit.effort, fit.request, fit.profile
    if wanted is None:
        return
    taken = [each for each in profile.efforts if each not in profile.refused_efforts]
    if (request.max_tokens, request.temperature, request.top_p) != (None, None, None):
        taken = [each for each in taken if each in profile.efforts_beside_limits]
    level = wanted.lower()
    if level in taken or (taken and level not in EFFORTS):  # The vendor judges a word of its own.
        return
    fit.effort = min(
        (each for each in taken if each != "none"),
        key=lambda each: abs(EFFORTS.index(each) - EFFORTS.index(level)),
        default=None,
    )
    fit.adjust("effort")


def _fit_effort_only(fit: Fitting) -> None:
    profile, wish = fit.profile, _wish_in(fit.spare)
    _adopt(fit, wish)
    if not profile.efforts and fit.fields.pop("reasoning", None):
        fit.adjust("effort")
    _fit_own_budgets(fit)
    own = _wish_in(fit.fields).is_on if fit.fields else None
    if (in_extra := _wish_in(fit.request.extra).is_on) is not None:
        own = in_extra
    would_think = fit.effort != "none" if fit.effort else profile.thinks_by_default
    must_not_think = fit.forces_a_call and profile.forced_tools == "without_thinking"
    is_wanted_off = fit.effort == "none" or (would_think and must_not_think)
    if profile.thinking_off is not None and is_wanted_off and own is None:
        fit.effort, fit.switches = None, profile.thinking_off
        fit.adjust("effort")
        return
    _use_nearest_effort(fit)
    if fit.request.tools and profile.effort_beside_tools != "any" and fit.effort != "none":
        needs_none = profile.effort_beside_tools == "none" and "none" in profile.efforts
        if needs_none or fit.effort:
            fit.effort = "none" if needs_none else None
            fit.adjust("effort")
    effort = _effort_in_extra(fit) or fit.effort
    fit.thinks = effort != "none" if effort else profile.thinks_by_default
    if own is not None:
        fit.thinks = own
    if fit.effort:
        fit.switches = profile.thinking_on
    if wish.is_shown and fit.thinks and not profile.lacks("summary"):
        fit.shows_thinking = True


def _effort_in_extra(fit: Fitting) -> object:
    extra = fit.request.extra
    return extra.get("reasoning_effort") or mapping(extra.get("reasoning")).get("effort")


def _fit_own_budgets(fit: Fitting) -> None:
    """Lower a budget in the passthrough fields to fit `max_tokens`, which a layer may have set."""
    for name, key in (("thinking", "budget_tokens"), ("reasoning", "max_tokens")):
        if name in fit.fields:
            if (setting := _within_max_tokens(fit, fit.fields[name], key)) is None:
                fit.spare[name] = fit.fields.pop(name)
            else:
                fit.fields[name] = setting


def _within_max_tokens(fit: Fitting, setting: Any, key: str) -> Any:
    limit = fit.request.max_tokens
    if limit is None or (number_in(setting, key) or 0) < limit:
        return setting
    fit.adjust("thinking")
    return {**setting, key: limit - 1} if limit > _LEAST_CLAUDE_BUDGET else None


def _fit_gemini(fit: Fitting) -> None:
    profile = fit.profile
    own = _wish_in(fit.generation_fields)
    config = dict(mapping(fit.generation_fields.pop("thinkingConfig", None)))
    wish = own if config else _wish_in(fit.spare)
    if not config:
        _adopt(fit, wish)
    elif own.is_on is False and not profile.thinking_budgets and "minimal" not in profile.efforts:
        del config["thinkingBudget"]  # This model cannot stop thinking.
        fit.effort = fit.effort or "none"
    budget = number_in(config, "thinkingBudget")
    is_gemini_caller = fit.request.opaque is not None and not fit.is_from_another_api
    if fit.effort and not is_gemini_caller:
        is_hidden = wish.source == "thinking" and not wish.is_shown
        fit.shows_thinking = fit.effort.lower() != "none" and not is_hidden
    if not profile.efforts or profile.lacks("thinkingConfig"):
        if fit.effort or config:
            fit.adjust("effort")
        fit.effort = fit.shows_thinking = None
        return
    if fit.request.effort:  # Gemini refuses a budget beside a level.
        budget = None
    config.pop("thinkingBudget", None)
    if config:
        fit.generation_fields["thinkingConfig"] = config
    if profile.thinking_budgets and budget is None and fit.effort:
        budget = None if fit.request.effort else wish.budget
        budget = budget or _BUDGETS.get(fit.effort.lower())
        if budget is None:
            raise UnsupportedError(f"Gemini has no `effort` of {fit.effort[:40]!r}.", sent=False)
    if budget is None:
        _use_nearest_effort(fit)
        return
    least, most = profile.thinking_budgets or (budget, budget)
    fit.effort = None
    fit.thinking_budget = int(budget if budget < 0 else min(max(budget, least), most))
    if fit.thinking_budget != budget:
        fit.adjust("effort")


def _fit_anthropic(fit: Fitting) -> None:
    profile, extra = fit.profile, fit.request.extra
    in_extra = mapping(extra.get("additionalModelRequestFields")) or extra
    if "thinking" in fit.fields:
        fit.thinking = _nearest_thinking(fit, fit.fields.pop("thinking"))
    elif profile.is_claude and mapping(fit.spare.get("thinking")) and not profile.lacks("thinking"):
        fit.thinking = _nearest_thinking(fit, fit.spare.pop("thinking"))
    else:
        wish = _wish_in(fit.spare)
        _adopt(fit, wish)
        may_choose = profile.is_claude and "thinking" not in in_extra
        if may_choose and fit.is_from_another_api and fit.effort and not profile.lacks("thinking"):
            fit.thinking = _thinking_for_effort(fit, wish)
    budget = number_in(fit.thinking, "budget_tokens")
    if budget and fit.api == "converse" and fit.request.max_tokens is None:
        limit = int(budget) + _ROOM_FOR_THE_ANSWER  # Bedrock's default may be below the budget.
        fit.change(max_tokens=min(limit, profile.most_tokens or limit))
    kind = mapping(in_extra.get("thinking", fit.thinking)).get("type")
    fit.thinks = kind in _ON if kind else profile.thinks_by_default
    if kind in _OFF and profile.thinks_by_default and fit.effort in ("xhigh", "max"):
        fit.effort = "high"
        fit.adjust("effort")
    _use_nearest_effort(fit)


def _thinking_for_effort(fit: Fitting, wish: _Wish) -> Json | None:
    """On other APIs an effort turns reasoning on, while Claude needs `thinking` for that."""
    profile = fit.profile
    if fit.effort in ("none", "minimal"):
        must_be_told = fit.effort == "none" and profile.thinks_by_default
        return _turned_off(fit) if must_be_told else None
    if fit.forces_a_call:
        return None
    thinking = _with_budget(fit, wish.budget)
    if "adaptive" in profile.thinking_types:
        thinking = _adaptive(fit, is_shown=wish.is_shown is not False)
    if thinking:
        fit.adjust("thinking")
    return thinking


def _nearest_thinking(fit: Fitting, thinking: Any) -> Any:
    """Return the caller's own `thinking`, or the nearest that the model takes."""
    kind, types = mapping(thinking).get("type"), fit.profile.thinking_types
    budget = number_in(thinking, "budget_tokens")
    lacks_its_budget = kind == "enabled" and budget is None and fit.profile.is_claude
    if kind not in (*_ON, *_OFF) or (kind in types and not lacks_its_budget):
        if kind == "enabled" and fit.forces_a_call and fit.profile.is_claude:
            fit.adjust("thinking")
            return None
        return _within_max_tokens(fit, thinking, "budget_tokens")
    fit.adjust("thinking")
    if kind in _OFF:
        off = _turned_off(fit)
        if off is None and "adaptive" in types:
            fit.effort = fit.effort or "low"
        return off
    if "adaptive" not in types:
        return None if fit.forces_a_call else _with_budget(fit, budget)
    if budget is not None:
        fit.effort = fit.effort or _effort_for(budget)
    rest = {name: value for name, value in thinking.items() if name != "budget_tokens"}
    return {**_adaptive(fit, is_shown=True), **rest, "type": "adaptive"}


def _adaptive(fit: Fitting, *, is_shown: bool) -> Json:
    """The newer models hide their thinking unless they are asked to show it."""
    display = {"display": "summarized" if is_shown else "omitted"}
    return {"type": "adaptive", **({} if fit.profile.lacks("display") else display)}


def _turned_off(fit: Fitting) -> Json | None:
    return next(({"type": kind} for kind in _OFF if kind in fit.profile.thinking_types), None)


def _with_budget(fit: Fitting, budget: float | None) -> Json | None:
    """Return thinking with a budget that leaves room for the answer, if Claude will take it."""
    limit = fit.request.max_tokens
    if "enabled" not in fit.profile.thinking_types or (limit and limit <= _LEAST_CLAUDE_BUDGET):
        return None
    if _cannot_start_thinking(fit.request.messages, fit.api):
        return None
    budget = budget or _BUDGETS.get(fit.effort or "", _BUDGETS["medium"])
    budget = min(budget, (limit or fit.profile.most_tokens or 2 * budget) // 2)
    return {"type": "enabled", "budget_tokens": max(int(budget), _LEAST_CLAUDE_BUDGET)}


def _cannot_start_thinking(messages: Sequence[Message], api: str) -> bool:
    """Whether the model's turn is under way without thinking: a prefill, or an open tool loop."""
    if messages and messages[-1].role == "assistant":
        return True
    is_in_a_loop = False
    for message in reversed(messages):
        if message.role != "assistant":
            continue
        if not any(isinstance(part, ToolCall) for part in message.parts):
            break
        is_in_a_loop = True
        for part in message.parts:
            opaque = part.opaque if isinstance(part, Reasoning) else None
            if opaque and opaque.api == api and is_signed(opaque):
                return False
    return is_in_a_loop
