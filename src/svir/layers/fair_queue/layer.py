"""A bound on the open streams, whose slots are shared fairly between keys."""

from collections.abc import Callable, Hashable
from functools import partial

from svir import ConfigError, EventStream, Outcome, RejectedError, Request, Service, layer
from svir.layers._helpers import PerProcess
from svir.layers._helpers.settings import (
    Duration,
    check_functions,
    number,
    optional_seconds,
    whole_number,
)
from svir.layers._helpers.wait_queue import wait_for_slot
from svir.layers.fair_queue.scheduler import Scheduler, Ticket
from svir.layers.kit import call_with_end


class FairQueue:
    """Shares `limit` slots between keys. A free slot goes to the one that has used fewest tokens.

    A call counts as its estimated input when it gets a slot, and as its input and output once it
    ends. No slot is idle while a call waits, and one key's calls go in order. A key earns no credit
    while it has no call waiting, and a pause does not clear what it owes.

    Args:
        limit: The number of slots. A call holds one until its stream ends.
        key: `key(request)` says whose call it is, such as a team's name.
        weight: A call's tokens are divided by `weight(request)`, which is 1 by default. So a key
            with twice the weight gets twice the tokens, and a small weight is a low priority.
        queue: Past this many waiting calls, the newest call of the key that has the most waiting
            is `rejected` with the reason "queue_full".
        max_wait: A call that has waited this long is `rejected` with the same reason.
    """

    def __init__(
        self,
        limit: int,
        *,
        key: Callable[[Request], Hashable],
        weight: Callable[[Request], float] | None = None,
        queue: int | None = None,
        max_wait: Duration | None = None,
    ) -> None:
        if key is None:
            raise ConfigError(
                "FairQueue needs a key. For one queue in order, use ConcurrencyLimit."
            )
        check_functions(key=key, weight=weight)
        self._limit = whole_number(limit, "limit")
        self._key, self._weight = key, weight
        self._max_wait = optional_seconds(max_wait, "max_wait", zero=True)
        max_waiting = None if queue is None else whole_number(queue, "queue", zero=True)
        if self._max_wait == 0:  # A call that cannot wait must not push another out.
            max_waiting = 0
        self._scheduler = PerProcess(partial(Scheduler, self._limit, max_waiting))

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    def snapshot(self) -> dict[str, object]:
        """Return the `limit`, and the calls that are `running` and `waiting` under all keys."""
        scheduler = self._scheduler.get()
        return {"limit": self._limit, "running": scheduler.running, "waiting": scheduler.waiting}

    async def _call(self, request: Request, inner: Service) -> EventStream:
        weight = number(self._weight(request), "A call's weight") if self._weight else 1
        ticket = Ticket(self._key(request), weight, request.estimate_tokens())
        scheduler = self._scheduler.get()

        def ended(outcome: Outcome) -> None:
            usage = outcome.usage
            scheduler.finish(ticket, usage.input + usage.output if usage else None)

        scheduler.enter(ticket)
        if ticket.state == "waiting":
            await wait_for_slot(ticket, partial(scheduler.finish, ticket), self._max_wait)
            scheduler.reject_if_waiting(ticket)
        if ticket.state == "rejected":
            raise RejectedError(
                f"All {self._limit} slots are taken, and the queue is full or too slow. Try later.",
                reason="queue_full",
            )
        return await call_with_end(inner, request, ended)

    def __repr__(self) -> str:
        return f"FairQueue({self._limit})"
