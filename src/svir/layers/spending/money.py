"""Dollars, exactly. A store counts them in whole units of 10 to the power of -15."""

from decimal import ROUND_CEILING, Context, Decimal

from svir import ConfigError

Dollars = Decimal | int | float | str

EXACT = Context(prec=100)  # So that an application's own decimal context changes nothing.
PLACES = 15

_MOST = Decimal(10**12)


def dollars(value: Dollars, name: str, *, signed: bool = False) -> Decimal:
    """Check an amount, which may be negative if `signed`. A float is the number it prints as."""
    least = _MOST.copy_negate() if signed else 0
    try:
        amount = Decimal(str(value).strip())
    except (ArithmeticError, ValueError):
        amount = Decimal("NaN")
    if not amount.is_finite() or not least <= amount <= _MOST:
        raise ConfigError(f"{name} must be an amount of dollars, from {least:,} to {_MOST:,}.")
    return amount


def as_units(amount: Decimal) -> int:
    return int(min(amount, _MOST).scaleb(PLACES, EXACT).to_integral_value(ROUND_CEILING))


def as_text(units: int) -> str:
    return f"{units // 10**PLACES}.{units % 10**PLACES:0{PLACES}}"


def from_text(text: str) -> int:
    whole, _, fraction = text.partition(".")
    if not (whole.isdigit() and fraction.isdigit() and len(fraction) == PLACES):
        raise ValueError("an amount is damaged")
    return int(whole + fraction)


def as_dollars(units: int) -> Decimal:
    return Decimal(as_text(units).rstrip("0").removesuffix("."))
