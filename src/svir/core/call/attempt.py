"""A call that a layer may race or give up on."""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Any

from svir.core.call.scope import current_call
from svir.core.errors import ClosedError
from svir.core.model.request import Request
from svir.core.runtime.cancellation import CancelScope, GuardedTask
from svir.core.runtime.clock import Deadline
from svir.core.runtime.holds import Hold
from svir.core.service import Service
from svir.core.stream.event_stream import EventStream, hand_over


class Attempt:
    """`inner.call(request)`, begun at once in a task of its own.

    The layers inside are cancelled once, whoever asks and however often, so an `await` in their
    cleanup runs to its end. Finish every attempt with `result` or `abandon`. One that is
    forgotten is abandoned once the call, and the last task that waited for it, have ended.
    """

    def __init__(self, inner: Service, request: Request) -> None:
        self._call = GuardedTask(partial(inner.call, request), EventStream.aclose)
        self._creator = id(asyncio.current_task())
        self._taken = False
        self._hold = Hold(partial(_abandon, self._call))
        self._hold.take()
        if (call := current_call()) is not None:
            call.close_at_end(self._hold)

    async def ends_within(self, seconds: float | None) -> bool:
        """Whether the first event or an error comes in time. If not, the attempt goes on.

        Any number of tasks may wait. If the one that made the attempt is cancelled here, the
        attempt is abandoned.
        """
        self._hold.take()
        try:
            return await self._call.wait(seconds)
        except asyncio.CancelledError:
            if id(asyncio.current_task()) == self._creator:
                await self.abandon()
            raise

    async def result(self) -> EventStream:
        """The stream, which is then yours, or the error. Cancelling this abandons the attempt."""
        self._hold.take()
        try:
            await self._call.wait()
        except asyncio.CancelledError:
            await self.abandon()
            raise
        if self._call.abandoned:
            raise ClosedError("The attempt was abandoned, so it has no result.")
        self._taken = True
        self._hold.release()
        return hand_over(self._call.task.result())

    def abandon(self) -> Coroutine[Any, Any, object]:
        """Cancel the attempt at once. Await this to know that nothing of it is left.

        A stream that `result` has returned is left alone, so this suits a `finally`.
        """
        self._hold.release()
        return self._call.wait() if self._taken else self._call.abandon()

    @staticmethod
    async def within(seconds: float | None, inner: Service, request: Request) -> EventStream | None:
        """The stream of an attempt that is abandoned after so long, or None if it was.

        With nothing to race, it needs no task of its own.
        """
        scope = CancelScope()
        deadline = None if seconds is None else Deadline(seconds, scope.cancel)
        try:
            return await scope.run(partial(inner.call, request), EventStream.aclose)
        finally:
            if deadline is not None:
                deadline.cancel()


def _abandon(call: GuardedTask[EventStream]) -> None:
    call.abandon().close()  # Nobody waits for the cleanup.
