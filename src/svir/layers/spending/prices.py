"""What a charge costs."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal

from svir import Charge, ConfigError, Usage
from svir.layers._helpers import trim
from svir.layers.kit import note
from svir.layers.spending import usage_reports
from svir.layers.spending.money import EXACT
from svir.layers.spending.price import Price, cost_at
from svir.layers.spending.price_list import ListPrice, PriceList

_HIGH = Price(30, 150)
# Dollars for a thousand searches, where neither the table nor the list has a price.
_WEB_SEARCH = Decimal(10)
_FILE_SEARCH = Decimal("2.5")
_IMAGE_MODEL = "gpt-image-1"  # The default of OpenAI's image tool. Its usage names no model.
_GEOGRAPHY = re.compile(r"^[\w-]+\.(?=[\w-]+\.[a-z])")  # The "us." of a Bedrock profile's id.


class Prices:
    """Turns charges into dollars. Nothing is free by accident.

    A cost above zero that the server reported wins. Then `table`, by the model that answered and
    then the one asked for. Then genai-prices, if the `prices` extra is installed. Then `default`,
    which is high on purpose, with a note.

    The cost follows the reply: its searches, its service tier or fast mode, its compaction passes
    and advisors, and the model that a prompt router chose.
    """

    def __init__(self, table: Mapping[str, Price] | None = None, *, default: Price = _HIGH) -> None:
        if not isinstance(table := {} if table is None else table, Mapping) or not all(
            isinstance(name, str) and isinstance(price, Price)
            for name, price in [*table.items(), ("", default)]
        ):
            raise ConfigError(
                'Prices takes a Price for each model, as in {"gpt-5": Price(1.25, 10)}.'
            )
        self._table = {trim(name): price for name, price in table.items()}
        self._default = default
        self._list = _price_list()

    def cost(self, charge: Charge) -> Decimal:
        """Return the charge in dollars, exactly."""
        usage, names = charge.usage, _names(charge)
        if not (usage.extra or charge.service_tier or charge.tool_usage):
            return self._cost_of_tokens(charge, names, usage, None)
        if reported := usage_reports.reported_cost(usage):
            return reported
        cost, tier = self._cost_of_tools(charge, names), usage_reports.service_tier(charge)
        for model, tokens in usage_reports.passes(usage):
            if model is None or model in names:
                cost = EXACT.add(cost, self._cost_of_tokens(charge, names, tokens, tier))
            else:
                cost = EXACT.add(cost, self._cost_of_tokens(charge, (model,), tokens, None))
        return cost

    def _cost_of_tokens(
        self, charge: Charge, names: Sequence[str], usage: Usage, tier: str | None
    ) -> Decimal:
        if (price := self._row(names)) is None:
            listed = self._listed(charge, names, tier)
            if listed is not None and (cost := listed.cost(usage)) is not None:
                return cost
            note("unpriced", unpriced_model=names[0][:100])
            return cost_at(self._default, usage)
        cost = cost_at(price, usage)
        if tier is None:
            return cost
        # A row is the standard price, so a tier changes it in the same ratio as the list price.
        listings = [self._listed(charge, names, each) for each in (tier, None)]
        at_tier, standard = (each.cost(usage) if each else None for each in listings)
        return (
            EXACT.divide(EXACT.multiply(cost, at_tier), standard) if at_tier and standard else cost
        )

    def _cost_of_tools(self, charge: Charge, names: Sequence[str]) -> Decimal:
        used, searches = charge.tool_usage, usage_reports.web_searches(charge)
        if not (used or searches):
            return Decimal(0)
        listed = self._listed(charge, names, None)
        price = self._row(names) or (None if listed else self._default)
        web, file = (listed.web_search, listed.file_search) if listed else (None, None)
        web = _first_set(price.search if price else None, web, _WEB_SEARCH)
        file = _first_set(file, _FILE_SEARCH)
        cost = EXACT.fma(web, searches, EXACT.multiply(file, used.get("file_searches", 0)))
        cost = cost.scaleb(-3, EXACT)
        images = Usage(
            input=used.get("image_input_tokens", 0), output=used.get("image_output_tokens", 0)
        )
        if images.input or images.output:
            cost = EXACT.add(cost, self._cost_of_tokens(charge, (_IMAGE_MODEL,), images, None))
        return cost

    def _row(self, names: Sequence[str]) -> Price | None:
        for name in names:
            if price := self._table.get(name):
                return price
        return None

    def _listed(self, charge: Charge, names: Sequence[str], tier: str | None) -> ListPrice | None:
        if self._list is None:
            return None
        # The caller's own name for the model may be an alias, which means nothing to the list.
        for name in names[:-1] if len(charge.asked_for) > 1 and len(names) > 1 else names:
            if listed := self._list.find(charge.endpoint, charge.provider, name, tier):
                return listed
        return None

    def __repr__(self) -> str:
        return f"Prices({len(self._table)} models)"


def checked_prices(prices: Prices | None) -> Prices | None:
    if prices is not None and not callable(getattr(prices, "cost", None)):
        raise ConfigError('prices must be a Prices, as in Prices({"gpt-5": Price(1.25, 10)}).')
    return prices


def total(prices: Prices, charges: Iterable[Charge]) -> Decimal:
    return functools.reduce(EXACT.add, map(prices.cost, charges), Decimal(0))


@functools.cache
def _price_list() -> PriceList | None:
    try:
        return PriceList()
    except ImportError:
        return None


def _names(charge: Charge) -> tuple[str, ...]:
    """Return the names that a charge's model may be priced by, the most exact first."""
    if not charge.model.startswith("arn:"):
        return charge.model, *charge.asked_for
    id = charge.model.rpartition("/")[2]
    return charge.model, id, _GEOGRAPHY.sub("", id), *charge.asked_for


def _first_set(*prices: Decimal | None) -> Decimal:
    return next(price for price in prices if price is not None)
