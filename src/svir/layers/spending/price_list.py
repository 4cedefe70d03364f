"""The prices that the genai-prices package ships. Nothing is fetched."""

import functools
import math
import re
import time
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from svir import Usage
from svir.layers.spending.price import Price, cost_at, counts
from svir.layers.spending.usage_reports import special_tokens

_PROVIDERS = {"azure.ai.openai": "azure", "azure.ai.inference": "azure", "x_ai": "x-ai"}
_TIER_KEYS = ("service_tier", "speed", "processing")  # For "flex", "fast" and "batch", in turn.
_FLAT_FIELDS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
# Words in the names of prices that do not apply to a call with only text tokens.
_SPECIAL_PRICES = ("_1h_", "searches", "audio", "image", "video")


class ListPrice:
    """One model's entry in the list, at one host and one service tier.

    Attributes:
        web_search, file_search: Dollars for a thousand, if the list has them.
    """

    def __init__(self, prices: Any, usage_class: Any) -> None:
        self._prices, self._usage_class = prices, usage_class
        self._flat, self._most_input = _flat_price(prices)
        listed = {name: _base(price) for name, price in vars(prices).items()}
        # Where there is a fee for each request, as at Perplexity, it pays for the searching.
        included = Decimal(0) if listed.get("requests_kcount") else None
        self.web_search: Decimal | None = listed.get("web_searches_kcount") or included
        self.file_search: Decimal | None = listed.get("storage_searches_kcount")

    def cost(self, usage: Usage) -> Decimal | None:
        """Return the cost without searches, or None if the package refuses these counts."""
        special = special_tokens(usage) if usage.extra else {}
        if self._flat and not special and usage.input <= self._most_input:
            return cost_at(self._flat, usage)  # The package takes fifty times as long for this.
        uncached, read, written, output = counts(usage)
        reported = {
            "input_tokens": uncached + read + written,
            "cache_read_tokens": read,
            "cache_write_tokens": written,
            "output_tokens": output,
        }
        reasoning = {"output_reasoning_tokens": min(max(usage.reasoning or 0, 0), output)}
        for more in (special | reasoning, {}):  # It refuses counts that contradict one another.
            try:
                cost = self._prices.calc_price(self._usage_class(**reported, **more))
            except ValueError:
                continue
            return Decimal(cost["total_price"])
        return None


class PriceList:
    def __init__(self) -> None:
        import genai_prices

        self._package = genai_prices
        self._find = functools.lru_cache(maxsize=1024)(self._look_up)
        self.find(None, None, "", None)  # This loads the list, so that the first call need not.

    def find(
        self, endpoint: str | None, provider: str | None, model: str, tier: str | None
    ) -> ListPrice | None:
        minute = int(time.time() // 60)  # Some prices change with the time of day.
        return self._find(endpoint, provider, model[:200], tier, minute)

    def _look_up(
        self, endpoint: str | None, provider: str | None, model: str, tier: str | None, minute: int
    ) -> ListPrice | None:
        providers = self._package.data_snapshot.get_snapshot().providers
        # The package's own snapshot would remember every name that a caller makes up, for ever.
        snapshot = self._package.data_snapshot.DataSnapshot(providers, from_auto_update=False)
        hosts = [each.id for each in providers if endpoint and re.match(each.api_pattern, endpoint)]
        # A private server has its API's maker for a provider, whatever models it serves. So the
        # last resort is None, which finds the model's maker.
        for each in dict.fromkeys([*hosts, _PROVIDERS.get(provider or "", provider), None]):
            try:
                seller, info = snapshot.find_provider_model(model, None, each, None)
            except LookupError:
                continue
            # A host that resells a model at its maker's price does not have the maker's tiers.
            has_tiers = any(info is own for own in seller.models)
            context = dict.fromkeys(_TIER_KEYS, tier) if tier and has_tiers else None
            prices = info.get_prices(datetime.now(UTC), context)
            return ListPrice(prices, self._package.Usage) if any(vars(prices).values()) else None
        return None


def _flat_price(listed: Any) -> tuple[Price | None, float]:
    """Return a flat price, if there is one, and the largest input that it is valid for."""
    prices = {name: value for name, value in vars(listed).items() if value is not None}
    others = prices.keys() - set(_FLAT_FIELDS)
    if not all(any(word in name for word in _SPECIAL_PRICES) for name in others):
        return None, 0
    own = [prices.get(name) for name in _FLAT_FIELDS]
    starts = [tier.start for each in own for tier in getattr(each, "tiers", ())]
    input, output, read, write = map(_base, own)
    price = Price(input or 0, output or 0, cache_read=read, cache_write=write)
    return price, min(starts, default=math.inf)


def _base(price: Any) -> Any:
    """Return a price, or its first step if it rises with the size of the input."""
    return getattr(price, "base", price)
