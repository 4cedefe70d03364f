"""What a charge costs."""

import functools
from collections.abc import Iterable, Mapping
from decimal import Decimal

from svir import Charge, ConfigError, Usage
from svir.layers._helpers import trim
from svir.layers.kit import note
from svir.layers.spending.money import EXACT
from svir.layers.spending.price import Price, cost_at
from svir.layers.spending.price_list import PriceList

_HIGH = Price(30, 150)
_MOST_FOR_A_CALL = 100_000
_TICKS_PLACES = -10  # xAI counts in ten-billionths of a dollar.


class Prices:
    """Turns charges into dollars. Nothing is free by accident.

    A cost above zero that the server reported wins. Then `table`, by the model that answered and
    then the one asked for. Then genai-prices, if the `prices` extra is installed. Then `default`,
    which is high on purpose, with a note.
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
        """In dollars, exactly."""
        if (known := self._known(charge)) is not None:
            return known
        note("unpriced", unpriced_model=charge.model[:100])
        return cost_at(self._default, charge.usage)

    def _known(self, charge: Charge) -> Decimal | None:
        usage, names = charge.usage, (charge.model, *charge.asked_for)
        if usage.extra and (reported := _reported(usage)):
            return reported
        for name in names:
            if price := self._table.get(name):
                return cost_at(price, usage)
        for name in dict.fromkeys(names[:2]) if self._list else ():
            if self._list and (listed := self._list.cost(charge.provider, name, usage)) is not None:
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


def _reported(usage: Usage) -> Decimal | None:
    cost, details = usage.extra.get("cost"), usage.extra.get("cost_details")
    amounts = [_amount(cost.get("total_cost") if isinstance(cost, Mapping) else cost)]
    if usage.extra.get("is_byok") is True and isinstance(details, Mapping):  # `cost` is only a fee.
        amounts.append(_amount(details.get("upstream_inference_cost")))
    reported = functools.reduce(EXACT.add, amounts) or _amount(
        usage.extra.get("cost_in_usd_ticks")
    ).scaleb(_TICKS_PLACES, EXACT)
    return reported if 0 < reported <= _MOST_FOR_A_CALL else None


def _amount(value: object) -> Decimal:
    return (
        Decimal(str(value))
        if isinstance(value, int | float) and type(value) is not bool and value > 0
        else Decimal(0)
    )
