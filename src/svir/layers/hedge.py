"""A second attempt beside a slow first one, to cut the tail of the time to the first token."""

import asyncio

from svir import Error, EventStream, Request, Service, layer
from svir.layers._helpers.settings import Duration, seconds
from svir.layers.kit import Attempt, note
from svir.layers.retry_budget import RetryBudget, checked_budget


class Hedge:
    """Start a second attempt if no event has come `after` so long. The first to start wins.

    The loser is closed, though the provider may still charge for it. A failure is not hedged: that
    is Retry's work. `budget` caps second attempts at a share of recent calls.
    """

    def __init__(self, after: Duration, *, budget: RetryBudget | None = None) -> None:
        self._after = seconds(after, "after", zero=True)
        self._budget = checked_budget(budget)

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    async def _call(self, request: Request, inner: Service) -> EventStream:
        if self._budget is not None:
            self._budget.deposit()
        racing = [Attempt(inner, request)]
        try:
            if await racing[0].ends_within(self._after) or not self._may_hedge():
                return await racing[0].result()
            racing.append(Attempt(inner, request))
            stream = await _first_to_start(racing)
        except BaseException:
            await asyncio.gather(*(attempt.abandon() for attempt in racing))
            raise
        if racing:  # The answer does not wait for the loser's cleanup, but its end does.
            cleanup = asyncio.create_task(racing[0].abandon())
            stream.on_end(lambda outcome: cleanup)
        return stream

    def _may_hedge(self) -> bool:
        if self._budget is not None and not self._budget.withdraw():
            note("budget_spent", wanted="hedge")
            return False
        note("hedge", after=self._after)
        return True

    def __repr__(self) -> str:
        return f"Hedge({self._after:g})"


async def _first_to_start(racing: list[Attempt]) -> EventStream:
    """Return the stream of the first attempt to start, and leave only the losers in the list."""
    waits = {asyncio.create_task(attempt.ends_within(None)): attempt for attempt in racing}
    while True:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        attempt = waits.pop(next(wait for wait in waits if wait.done()))
        racing.remove(attempt)
        try:
            return await attempt.result()
        except Error as error:
            if error.started or not racing:
                raise
