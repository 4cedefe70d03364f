"""Reads what a price depends on from `Usage.extra`, where each vendor has its own names for it.

A report is untrusted JSON, so a field of the wrong type counts as absent.
"""

import functools
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from svir import Charge, Usage
from svir.layers.spending.money import EXACT
from svir.layers.spending.price import counts

_MOST_FOR_A_CALL = 100_000
_TICKS_PLACES = -10  # xAI counts in ten-billionths of a dollar.
_STANDARD_TIERS = ("default", "standard", "auto", "on_demand")
_SEARCHES = (
    ("server_tool_use", "web_search_requests"),
    ("server_tool_use_details", "web_search_requests"),
    ("num_search_queries",),
)
# The kinds of token that may have a list price of their own, by their names in genai-prices.
_SPECIAL_TOKENS = {
    "cache_write_1h_tokens": ("cache_creation", "ephemeral_1h_input_tokens"),
    "input_audio_tokens": ("prompt_tokens_details", "audio_tokens"),
    "output_audio_tokens": ("completion_tokens_details", "audio_tokens"),
}
# Google lists its counts by modality, and prices a document as images.
_BY_MODALITY = {
    "promptTokensDetails": "input_{}_tokens",
    "toolUsePromptTokensDetails": "input_{}_tokens",
    "cacheTokensDetails": "cache_{}_read_tokens",
    "candidatesTokensDetails": "output_{}_tokens",
}
_MODALITIES = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}
# The iterations that write the answer. Anthropic's top-level counts cover no others.
_ANSWERING = ("message", "fallback_message")


def reported_cost(usage: Usage) -> Decimal | None:
    """Return the dollars that the server says it billed, if they are plausible."""
    if "cost" not in usage.extra and "cost_in_usd_ticks" not in usage.extra:
        return None
    cost, details = usage.extra.get("cost"), usage.extra.get("cost_details")
    amounts = [_amount(cost.get("total_cost") if isinstance(cost, Mapping) else cost)]
    if usage.extra.get("is_byok") is True and isinstance(details, Mapping):  # `cost` is only a fee.
        amounts.append(_amount(details.get("upstream_inference_cost")))
    in_ticks = _amount(usage.extra.get("cost_in_usd_ticks")).scaleb(_TICKS_PLACES, EXACT)
    reported = functools.reduce(EXACT.add, amounts) or in_ticks
    return reported if 0 < reported <= _MOST_FOR_A_CALL else None


def service_tier(charge: Charge) -> str | None:
    """Return the tier, or None for the standard one. Anthropic's fast mode is the tier "fast"."""
    report = charge.usage.extra
    tier = report.get("service_tier") or report.get("serviceTier") or report.get("trafficType")
    if report.get("speed") == "fast" or (charge.service_tier == "fast" and "speed" not in report):
        return "fast"
    if not isinstance(tier, str):
        tier = charge.service_tier if "speed" not in report else None
    tier = (tier or "")[:50].lower().removeprefix("on_demand_")
    return tier if tier and tier not in _STANDARD_TIERS else None


def web_searches(charge: Charge) -> int:
    seen = _count(charge.tool_usage, "web_searches")
    report = charge.usage.extra
    return max([seen, *(_count(report, *path) for path in _SEARCHES if path[0] in report)])


def special_tokens(usage: Usage) -> dict[str, int]:
    """Count the kinds of token that may have a list price of their own."""
    found = Counter({name: _count(usage.extra, *path) for name, path in _SPECIAL_TOKENS.items()})
    for each in _entries(usage, "cacheDetails"):
        if each.get("ttl") == "1h":
            found["cache_write_1h_tokens"] += _count(each, "inputTokens")
    for field, name in _BY_MODALITY.items():
        for each in _entries(usage, field):
            if modality := _MODALITIES.get(str(each.get("modality"))):
                found[name.format(modality)] += _count(each, "tokenCount")
    return dict(+found)


def passes(usage: Usage) -> list[tuple[str | None, Usage]]:
    """Split a report into the runs of a model that are billed, each with its model if it names one.

    Anthropic reports a compaction, an advisor's turn and a model that declined before a fallback
    only in `iterations`.
    """
    entries = _entries(usage, "iterations")
    if all(each.get("type") == "message" for each in entries):
        return [(None, usage)]
    fell_back = any(each.get("type") == "fallback_message" for each in entries)
    found: list[tuple[str | None, Usage]] = []
    answering = []
    for entry in entries:
        own, model = _usage_of(entry), entry.get("model")
        if fell_back and entry.get("type") == "message" and not own.output:
            continue  # A model that declines before it writes anything is not billed.
        found.append((model if isinstance(model, str) and model else None, own))
        if entry.get("type") in _ANSWERING:
            answering.append(own)
    rest = _left_over(usage, answering, [own for _, own in found]) if answering else usage
    return [*found, (None, rest)] if rest.input or rest.output else found


def _left_over(usage: Usage, answering: list[Usage], every: list[Usage]) -> Usage:
    """Return the part of the top-level counts that no iteration explains, such as an estimate."""
    uncached, read, written, output = counts(usage)
    uncached = max(uncached - sum(counts(each)[0] for each in answering), 0)
    output = max(output - sum(each.output for each in answering), 0)
    # The top-level cache counts may date from a stream's start, where they are a compaction's.
    read = max(read - sum(each.cache_read or 0 for each in every), 0)
    written = max(written - sum(each.cache_write or 0 for each in every), 0)
    return Usage(
        input=uncached + read + written, output=output, cache_read=read, cache_write=written
    )


def _usage_of(entry: dict[str, Any]) -> Usage:
    read = _count(entry, "cache_read_input_tokens")
    written = _count(entry, "cache_creation_input_tokens")
    return Usage(
        input=_count(entry, "input_tokens") + read + written,
        output=_count(entry, "output_tokens"),
        cache_read=read,
        cache_write=written,
        extra=entry,
    )


def _entries(usage: Usage, field: str) -> list[dict[str, Any]]:
    found = usage.extra.get(field)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def _count(report: Any, *path: str) -> int:
    for name in path:
        report = report.get(name) if isinstance(report, dict) else None
    return int(report) if type(report) in (int, float) and 0 < report < 2**63 else 0


def _amount(value: object) -> Decimal:
    is_amount = isinstance(value, int | float) and type(value) is not bool and value > 0
    return Decimal(str(value)) if is_amount else Decimal(0)
