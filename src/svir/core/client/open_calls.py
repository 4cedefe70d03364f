"""A client's calls, from when they are made until their streams have ended."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from svir.core.call.chain import retract_attempt, take_over
from svir.core.call.meters import Ledger, current_meter, open_ledgers
from svir.core.call.record import Record, current_record
from svir.core.errors import ClosedError
from svir.core.model.request import Request
from svir.core.runtime.cancellation import CancelScope, guarded_task
from svir.core.runtime.forks import PerProcess
from svir.core.runtime.tasks import run_on, wake_all
from svir.core.service import Service
from svir.core.stream.end_callbacks import in_an_end_callback
from svir.core.stream.event_stream import EventStream, channel_of, hand_over

T = TypeVar("T")

_current_work: "ContextVar[_OpenCall | None]" = ContextVar("svir.work", default=None)


class OpenCalls:
    """The calls of one client. `parent` is those of the client that it was made from."""

    def __init__(self, parent: "OpenCalls | None") -> None:
        self._family: tuple[OpenCalls, ...] = (self, *parent._family) if parent else (self,)
        self._open: PerProcess[dict[_OpenCall, None]] = PerProcess(dict)
        self._draining = self._closed = False

    async def call(
        self, chain: Service, request: Request, endpoint: str | None, provider: str | None
    ) -> EventStream:
        """Pass a request through the layers, as a new call or as part of the one it belongs to."""
        joined = Record.of(request)
        record = joined or Record(request.model)
        if joined:
            retract_attempt(record)
        else:
            request = record.marked(request)
        ledgers = take_over(record, is_new=not joined)
        call = self._admit(record)
        if not record.route.attempts:
            record.route.endpoint, record.route.provider = endpoint, provider
        sent = record.route.sent
        try:
            # A new call has its own task, so that no frame of it can lead to the caller's handle.
            stream = await call.scope.run(
                partial(call.run, chain, request, ledgers, is_new=not joined),
                EventStream.aclose,
                own_task=not joined,
            )
        finally:
            if not call.begun:
                call.finish()
        if stream is None:
            raise _closed_client(sent=record.route.sent > sent)
        if not joined and guarded_task() and (outer := current_record.get()):
            outer.adopt(channel_of(stream))  # A layer's side call, which the layer may forget.
        return hand_over(stream)

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do some work that closing treats as one call, with the calls that it makes."""
        call = self._admit(None)
        token = _current_work.set(call)
        try:
            result: T | None = await call.scope.run(work, lambda _: asyncio.sleep(0), own_task=True)
        finally:
            _current_work.reset(token)
            call.finish()
        if result is None:
            raise _closed_client(sent=True)
        return result

    async def drain(self, seconds: float | None) -> None:
        """Refuse new calls, and wait so long for the open ones to finish."""
        self._draining = True
        if seconds != 0 and not in_an_end_callback():
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._on_each_loop(self._wait_for_all)

    async def aclose(self) -> None:
        self._closed = True
        await self._on_each_loop(self._end_all)

    def _admit(self, record: Record | None) -> "_OpenCall":
        if self._closed or any(each._refuses(record) for each in self._family if each._draining):
            raise _closed_client(sent=False)
        # A parent's grace covers this call between its attempts too, when none is in the parent.
        family = [each for each in self._family if each is self or not each._draining]
        return _OpenCall(self, record, [each._open.get() for each in family])

    def _refuses(self, record: Record | None) -> bool:
        """During the grace, whatever is no part of an open call or of some open work."""
        records, work = {record, current_record.get()} - {None}, _current_work.get()
        calls = self._open.get().copy()
        return not (self._closed or work in calls or any(each.record in records for each in calls))

    async def _on_each_loop(self, work: Callable[[], Awaitable[None]]) -> None:
        for loop in {call.loop for call in self._open.get().copy()}:
            await run_on(loop, work)

    def _of_this_loop(self) -> list["_OpenCall"]:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        return [c for c in self._open.get().copy() if c.loop is loop and c.task is not task]

    async def _wait_for_all(self) -> None:
        while calls := self._of_this_loop():
            for call in calls:
                await call.finished()

    async def _end_all(self) -> None:
        calls = [call for call in self._of_this_loop() if call.client is self]
        for call in calls:
            call.end()
        if not in_an_end_callback():  # One of these calls may be waiting for that very callback.
            for call in calls:
                await call.finished()


class _OpenCall:
    def __init__(
        self, client: OpenCalls, record: Record | None, lists: list[dict["_OpenCall", None]]
    ) -> None:
        self.client, self.record = client, record
        self.loop = asyncio.get_running_loop()
        self.scope = CancelScope()
        self.end: Callable[[], None] = self.scope.cancel
        self.begun = False
        self.task: asyncio.Task[Any] | None = None  # While it is in the layers.
        self._lists = lists
        self._waiters: list[asyncio.Future[None]] = []
        for calls in lists:
            calls[self] = None

    async def run(
        self, chain: Service, request: Request, ledgers: tuple[Ledger, ...], *, is_new: bool
    ) -> EventStream:
        assert self.record is not None
        self.begun, self.task = True, asyncio.current_task()
        tokens = current_record.set(self.record), open_ledgers.set(ledgers), current_meter.set(None)
        try:
            stream = await chain.call(request)
        except (Exception, asyncio.CancelledError):
            try:
                if is_new:
                    await self.record.fail()
            finally:
                self.finish()
            raise
        except BaseException:
            self.finish()
            raise
        finally:
            self.task = None
            for token in tokens:
                token.var.reset(token)  # type: ignore[arg-type]
        channel = channel_of(stream)
        self.end = channel.close
        channel.after_cleanup(self.finish)
        if is_new:
            self.record.answer(channel)
        return stream

    def finish(self) -> None:
        while self._lists:
            del self._lists.pop()[self]
        wake_all(self._waiters)

    async def finished(self) -> None:
        if self._lists:
            self._waiters.append(waiter := self.loop.create_future())
            await waiter


def _closed_client(*, sent: bool) -> ClosedError:
    return ClosedError("The client was closed. Make a new one.", sent=sent)
