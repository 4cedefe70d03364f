"""The `x-ratelimit-*` headers, in the form that OpenAI's API gives them."""

import math

from svir.layers._helpers import clock
from svir.layers._helpers.expiring import ExpiringDict
from svir.layers._helpers.limit_headers import show_least_left
from svir.layers.rate_limit.counts import Counts
from svir.layers.rate_store import Reservation


class RateHeaders:
    """Tells a gateway's callers what is left of one rate limit, from counts already fetched."""

    def __init__(self, per: float) -> None:
        # A call that is rejected at the back of a queue has never asked the store itself.
        self._latest: ExpiringDict[Counts] = ExpiringDict(per)

    def record(self, key: str, counts: Counts) -> None:
        with self._latest.lock.get():
            self._latest.set(key, counts)

    def latest(self, key: str) -> Counts | None:
        with self._latest.lock.get():
            return self._latest.get(key)

    def show(self, claim: Reservation, counts: Counts | None) -> None:
        """Set the reply's headers. Without counts, they give only the limits."""
        for unit, limit in (("requests", claim.request_limit), ("tokens", claim.token_limit)):
            if limit is None:
                continue
            headers, left = {f"x-ratelimit-limit-{unit}": str(limit)}, None
            if counts is not None:
                left = max(limit - getattr(counts, unit), 0)
                reset = math.ceil(max(round(counts.empty_at - clock.now(), 2), 0))
                headers[f"x-ratelimit-remaining-{unit}"] = str(left)
                headers[f"x-ratelimit-reset-{unit}"] = f"{reset}s"
            show_least_left(unit, self, limit, left, headers)
