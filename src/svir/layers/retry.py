"""Another attempt, after a failure that came before any of the answer did."""

import asyncio
import inspect
import random
from collections.abc import Callable
from typing import cast

import tenacity

from svir import ConfigError, Error, EventStream, Request, Service, layer
from svir.layers._helpers import PerProcess
from svir.layers._helpers.causes import cause_of
from svir.layers._helpers.settings import Duration, check_functions, seconds, whole_number
from svir.layers.kit import note
from svir.layers.retry_budget import RetryBudget, checked_budget


class Retry:
    """Repeat a call that failed before its first event. The last error is raised as itself.

    Args:
        retries: Attempts after the first.
        backoff: The longest first wait. It doubles each time, less up to half at random. A
            `Retry-After` can only lengthen it.
        max_wait: The longest wait. A `Retry-After` is obeyed, and one over this ends the retrying.
        when: `when(error)` replaces the test of `error.retryable`. A started request is never
            repeated, whatever it says.
        budget: A cap on retries as a share of recent calls.
        on_retry: `on_retry(error, attempt, seconds)`, plain or async, is told of each failed
            attempt (counted from 1) before the wait.
    """

    def __init__(
        self,
        retries: int = 2,
        *,
        backoff: Duration = 0.5,
        max_wait: Duration = 30,
        when: Callable[[Error], bool] | None = None,
        budget: RetryBudget | None = None,
        on_retry: Callable[[Error, int, float], object] | None = None,
    ) -> None:
        check_functions(when=when)
        if on_retry is not None and not callable(on_retry):
            raise ConfigError(f"on_retry must be a function, not {type(on_retry).__name__}.")
        self._retries = whole_number(retries, "retries", zero=True)
        self._max_wait = seconds(max_wait, "max_wait", zero=True)
        self._backoff = tenacity.wait_exponential(
            multiplier=seconds(backoff, "backoff", zero=True), max=self._max_wait
        )
        self._when = when or (lambda error: error.retryable)
        self._budget = checked_budget(budget)
        self._on_retry = on_retry
        self._waiting: PerProcess[set[object]] = PerProcess(set)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _waiting=PerProcess(set))  # Older pickles lack it.

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    def snapshot(self) -> dict[str, object]:
        """The number of calls that are "waiting" for their next attempt."""
        return {"waiting": len(self._waiting.get())}

    async def _call(self, request: Request, inner: Service) -> EventStream:
        if self._budget is not None:
            self._budget.deposit()
        try:  # Most calls succeed, and entering tenacity's loop would add a tenth to their cost.
            return await inner.call(request)
        except Error as error:
            first = error
        return await self._retry(request, inner, first)

    async def _retry(self, request: Request, inner: Service, first: Error) -> EventStream:
        # One for each call, since tenacity keeps its state by thread and not by task.
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(self._is_retryable),
            stop=self._stop,
            wait=self._wait,
            before_sleep=self._announce,
            sleep=self._sleep,
            reraise=True,
        )
        async for attempt in retrying:
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    raise first
                return await inner.call(request)
        raise AssertionError("tenacity ends by raising the last error.")

    async def _sleep(self, seconds: float) -> None:
        waiting = self._waiting.get()
        waiting.add(call := object())
        try:
            await asyncio.sleep(seconds)
        finally:
            waiting.discard(call)

    def _is_retryable(self, error: BaseException) -> bool:
        if not isinstance(error, Error) or error.started:
            return False
        return self._when(error) and (error.retry_after or 0) <= self._max_wait

    def _stop(self, state: tenacity.RetryCallState) -> bool:
        if state.attempt_number > self._retries:
            return True
        if self._budget is not None and not self._budget.withdraw():
            note("budget_spent", wanted="retry")
            return True
        return False

    def _wait(self, state: tenacity.RetryCallState) -> float:
        asked = (_error_of(state).retry_after or 0) * random.uniform(1, 1.1)
        return min(max(asked, self._backoff(state) * random.uniform(0.5, 1)), self._max_wait)

    async def _announce(self, state: tenacity.RetryCallState) -> None:
        error, attempt, wait = _error_of(state), state.attempt_number, state.upcoming_sleep
        note("retry", attempt=attempt, **cause_of(error), seconds=round(wait, 3))
        if self._on_retry and inspect.isawaitable(pending := self._on_retry(error, attempt, wait)):
            await pending

    def __repr__(self) -> str:
        return f"Retry({self._retries})"


def _error_of(state: tenacity.RetryCallState) -> Error:
    return cast(Error, state.outcome and state.outcome.exception())
