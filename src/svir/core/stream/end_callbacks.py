"""The callbacks that layers hang on a stream's end. Each runs once, in order, come what may."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from functools import partial

from svir.core.outcome import Outcome
from svir.core.runtime.tasks import despite_shutdown, report, spawn

EndCallback = Callable[[Outcome], object]

_awaiting: set[asyncio.Task[None]] = set()


class EndCallbacks:
    def __init__(self) -> None:
        self.task: asyncio.Task[None] | None = None
        self.finalizers: list[Callable[[], object]] = []
        self._queue: list[tuple[EndCallback, contextvars.Context]] = []
        self._pending: tuple[Awaitable[object], contextvars.Context] | None = None

    def add(self, callback: EndCallback) -> None:
        self._queue.append((callback, contextvars.copy_context()))

    def run_plain(self, outcome: Outcome) -> bool:
        """Run the callbacks until one has to be awaited. Returns whether all have run."""
        while self._queue and self._pending is None:
            callback, context = self._queue.pop(0)
            try:
                result = context.run(callback, outcome)
            except (Exception, asyncio.CancelledError) as error:
                report("an on_end callback failed", error)
            else:
                if result is not None and inspect.isawaitable(result):
                    self._pending = result, context
        return self._pending is None

    async def run_all(self, outcome: Outcome) -> None:
        # If the loop's shutdown cancels a task before it has begun, this makes another.
        while not self.run_plain(outcome):
            assert self._pending is not None
            self.task = spawn(self._await, context=self._pending[1])
            _awaiting.add(self.task)
            await despite_shutdown(partial(asyncio.wait, [self.task]))
            _awaiting.discard(self.task)
        while self.finalizers:
            self.finalizers.pop()()

    async def _await(self) -> None:
        assert self._pending is not None
        (pending, _), self._pending = self._pending, None
        try:
            await pending
        except Exception as error:
            report("an on_end callback failed", error)


def in_an_end_callback() -> bool:
    return asyncio.current_task() in _awaiting
