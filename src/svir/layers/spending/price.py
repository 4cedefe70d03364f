from dataclasses import KW_ONLY, dataclass, fields
from decimal import Decimal
from itertools import zip_longest
from typing import TYPE_CHECKING

from svir import Usage
from svir.layers.spending.money import EXACT, Dollars, dollars


@dataclass(frozen=True, slots=True)
class Price:
    """A model's price at the standard service tier, in dollars for a million tokens.

    A cache price that is unset is the input's. `search` is dollars for a thousand web searches.
    Unset, it is the model's list price, or else ten.
    """

    input: Decimal
    output: Decimal
    _: KW_ONLY
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None
    search: Decimal | None = None

    if TYPE_CHECKING:  # It takes any number, and keeps a Decimal.

        def __init__(
            self,
            input: Dollars,
            output: Dollars,
            *,
            cache_read: Dollars | None = None,
            cache_write: Dollars | None = None,
            search: Dollars | None = None,
        ) -> None: ...

    def __post_init__(self) -> None:
        for name in ("input", "output", "cache_read", "cache_write", "search"):
            if (value := getattr(self, name)) is not None or name in ("input", "output"):
                object.__setattr__(self, name, dollars(value, f"Price.{name}"))

    def __setstate__(self, state: list[object]) -> None:
        # A pickle from an earlier release lacks the last fields.
        for field, value in zip_longest(fields(self), state):
            object.__setattr__(self, field.name, value)


def cost_at(price: Price, usage: Usage) -> Decimal:
    """Return the cost of the tokens alone."""
    uncached, read, written, output = counts(usage)
    total = EXACT.fma(price.input, uncached, EXACT.multiply(price.output, output))
    for own, tokens in ((price.cache_read, read), (price.cache_write, written)):
        if tokens:
            total = EXACT.fma(price.input if own is None else own, tokens, total)
    return total.scaleb(-6, EXACT)


def counts(usage: Usage) -> tuple[int, int, int, int]:
    """Return the uncached, cache-read, cache-written and output tokens, none of them negative."""
    read, written = max(usage.cache_read or 0, 0), max(usage.cache_write or 0, 0)
    return max(usage.input - read - written, 0), read, written, max(usage.output, 0)
