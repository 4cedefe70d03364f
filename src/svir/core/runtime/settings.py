"""Checking and tidying the numbers, durations and pasted texts that users give as settings."""

import math
import sys
from datetime import timedelta

from svir.core.errors import ConfigError

Duration = float | timedelta


def number(value: float, name: str, *, zero: bool = False) -> float:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not is_number or not 0 <= value <= sys.float_info.max or (value == 0 and not zero):
        least = "zero or more" if zero else "above zero"
        shown = "that large" if isinstance(value, int) and abs(value) > 2**64 else repr(value)
        raise ConfigError(f"{name} must be a number, {least}, not {shown:.40}.")
    return value


def seconds(value: Duration, name: str, *, zero: bool = False) -> float:
    return number(value.total_seconds() if isinstance(value, timedelta) else value, name, zero=zero)


def optional_seconds(value: Duration | None, name: str, *, zero: bool = False) -> float | None:
    return None if value is None or value == math.inf else seconds(value, name, zero=zero)


def trim(text: str) -> str:
    """A pasted value without the space, line ending or byte order mark that came with it."""
    return text.strip().lstrip("\ufeff").lstrip()
