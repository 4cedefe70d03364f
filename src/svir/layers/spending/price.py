from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from typing import TYPE_CHECKING

from svir import Usage
from svir.layers.spending.money import EXACT, Dollars, dollars


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars for a million tokens. A cache price that is unset is the input's."""

    input: Decimal
    output: Decimal
    _: KW_ONLY
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None

    if TYPE_CHECKING:  # It takes any number, and keeps a Decimal.

        def __init__(
            self,
            input: Dollars,
            output: Dollars,
            *,
            cache_read: Dollars | None = None,
            cache_write: Dollars | None = None,
        ) -> None: ...

    def __post_init__(self) -> None:
        for name in ("input", "output", "cache_read", "cache_write"):
            if (value := getattr(self, name)) is not None or not name.startswith("cache"):
                object.__setattr__(self, name, dollars(value, f"Price.{name}"))


def cost_at(price: Price, usage: Usage) -> Decimal:
    uncached, read, written, output = counts(usage)
    total = EXACT.fma(price.input, uncached, EXACT.multiply(price.output, output))
    for own, tokens in ((price.cache_read, read), (price.cache_write, written)):
        if tokens:
            total = EXACT.fma(price.input if own is None else own, tokens, total)
    return total.scaleb(-6, EXACT)


def counts(usage: Usage) -> tuple[int, int, int, int]:
    """Uncached, read, written and output. No nonsense from a server makes one negative."""
    read, written = max(usage.cache_read or 0, 0), max(usage.cache_write or 0, 0)
    return max(usage.input - read - written, 0), read, written, max(usage.output, 0)
