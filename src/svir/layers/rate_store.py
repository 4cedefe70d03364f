"""What a rate limit asks of the place where it keeps its count."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, slots=True, kw_only=True)
class Reservation:
    """One call's claim on a limit: one request and `tokens`, for `per` seconds.

    Attributes:
        id: Unique among all processes.
        key: Whose limit it is.
        request_limit: The most requests that `key` may hold at once, or None for any number.
        token_limit: The same for tokens.
    """

    id: str
    key: str
    per: float
    tokens: int
    request_limit: int | None
    token_limit: int | None


class RateStore(Protocol):
    """Counts reservations over a sliding window. Each method must be atomic."""

    async def reserve(self, reservation: Reservation) -> float:
        """Record it and return 0 if it fits. If not, return the seconds until it will.

        If this is cancelled or raises, it must leave nothing recorded.
        """

    async def settle(self, reservation: Reservation, tokens: int) -> None:
        """Count `tokens` in place of its estimate. If it has expired, count any excess from now."""

    async def release(self, reservation: Reservation) -> None:
        """Forget it, because its request was never sent."""
