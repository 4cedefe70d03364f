"""The prices that the genai-prices package ships. Nothing is fetched."""

import functools
import math
import time
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from svir import Usage
from svir.layers._helpers import count
from svir.layers.spending.price import Price, cost_at, counts

_PROVIDERS = {"azure.ai.openai": "azure", "azure.ai.inference": "azure", "x_ai": "x-ai"}
_OWN_FIELDS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
# Prices of what a plain call has none of.
_UNUSED = ("_1h_", "searches", "audio", "image", "video")
# For each further count that has a price of its own, where it may be in `Usage.extra`.
_FURTHER: dict[str, list[tuple[str, ...]]] = {
    "cache_write_1h_tokens": [("cache_creation", "ephemeral_1h_input_tokens")],
    "web_searches": [("server_tool_use", "web_search_requests"), ("num_search_queries",)],
    "input_audio_tokens": [("prompt_tokens_details", "audio_tokens")],
    "output_audio_tokens": [("completion_tokens_details", "audio_tokens")],
}
# Google lists its counts by modality, and prices a document as images.
_BY_MODALITY = {
    "promptTokensDetails": "input_{}_tokens",
    "toolUsePromptTokensDetails": "input_{}_tokens",
    "cacheTokensDetails": "cache_{}_read_tokens",
    "candidatesTokensDetails": "output_{}_tokens",
}
_MODALITIES = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}


class PriceList:
    def __init__(self) -> None:
        import genai_prices

        self._package = genai_prices
        self._find = functools.lru_cache(maxsize=1024)(self._look_up)
        self._find(None, "", 0)  # This loads the list, which should not be left to the first call.

    def cost(self, provider: str | None, model: str, usage: Usage) -> Decimal | None:
        # Some prices change with the time of day.
        found = self._find(provider, model[:200], int(time.time() // 60))
        if found is None:
            return None
        listed, plain, most_input = found
        further = _further_counts(usage) if usage.extra else {}
        if plain and not further and usage.input <= most_input:
            return cost_at(plain, usage)  # The package takes fifty times as long to say the same.
        uncached, read, written, output = counts(usage)
        reported: dict[str, Any] = {
            "input_tokens": uncached + read + written,
            "cache_read_tokens": read,
            "cache_write_tokens": written,
            "output_tokens": output,
        }
        reasoning = {"output_reasoning_tokens": min(max(usage.reasoning or 0, 0), output)}
        for more in (further | reasoning, {}):  # It refuses counts that contradict one another.
            try:
                return Decimal(
                    listed.calc_price(self._package.Usage(**reported, **more))["total_price"]
                )
            except ValueError:
                continue
        return None

    def _look_up(
        self, provider: str | None, model: str, minute: int
    ) -> tuple[Any, Price | None, float] | None:
        snapshot = self._package.data_snapshot.get_snapshot()
        # A private server has its API's maker for a provider, whatever models it serves.
        for each in dict.fromkeys([_PROVIDERS.get(provider or "", provider), None]):
            try:
                _, info = snapshot.find_provider_model(model, None, each, None)
            except LookupError:
                continue
            listed = info.get_prices(datetime.now(UTC))
            return (listed, *_as_a_price(listed)) if any(vars(listed).values()) else None
        return None


def _as_a_price(listed: Any) -> tuple[Price | None, float]:
    """If four numbers say it all for a plain call, and the largest input for which they do."""
    prices = {name: value for name, value in vars(listed).items() if value is not None}
    if any(n not in _OWN_FIELDS and not any(word in n for word in _UNUSED) for n in prices):
        return None, 0
    own = [prices.get(name) for name in _OWN_FIELDS]
    starts = [tier.start for each in own for tier in getattr(each, "tiers", ())]
    input, output, read, write = (getattr(each, "base", each) for each in own)
    price = Price(input or 0, output or 0, cache_read=read, cache_write=write)
    return price, min(starts, default=math.inf)


def _further_counts(usage: Usage) -> dict[str, int]:
    found = Counter[str]()
    for name, paths in _FURTHER.items():
        found[name] = max(count(usage.extra, *path) or 0 for path in paths)
    for each in _entries(usage, "cacheDetails"):
        if each.get("ttl") == "1h":
            found["cache_write_1h_tokens"] += count(each, "inputTokens") or 0
    for member, name in _BY_MODALITY.items():
        for each in _entries(usage, member):
            if modality := _MODALITIES.get(str(each.get("modality"))):
                found[name.format(modality)] += count(each, "tokenCount") or 0
    return dict(+found)


def _entries(usage: Usage, member: str) -> list[dict[str, Any]]:
    found = usage.extra.get(member)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []
