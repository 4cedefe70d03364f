"""A client's calls, from when they are made until their streams have ended."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from svir.core.call.attempt_record import ServiceCall
from svir.core.call.scope import Call, Scope, current_call, current_scope, marked_with
from svir.core.errors import ClosedError
from svir.core.model.request import Request
from svir.core.runtime.cancellation import CancelScope, guarded_task
from svir.core.runtime.forks import PerProcess
from svir.core.runtime.tasks import run_on, wake_all
from svir.core.service import Service
from svir.core.stream.end_callbacks import in_an_end_callback
from svir.core.stream.event_stream import EventStream, channel_of, hand_over

T = TypeVar("T")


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
        call = Call.of(request)
        outer = _scope_around(request, call)
        # A layer's background task may still be passing on the request of a call that has ended.
        is_outers = outer is not None and outer.call and outer.call is marked_with(request)
        charged_to = (
            outer if outer is not None and (is_outers or outer.is_past_the_layers) else None
        )
        if call is None:
            call = Call(request.model, streamed=_is_streamed(charged_to))
            request = call.mark(request)
        is_new, open_call = not call.has_begun, self._admit(call)
        scope = call.begin(charged_to) if is_new else Scope.open_for(request)
        of_a_service = None
        if outer is not None and outer.service_attempt is not None:
            of_a_service = ServiceCall(call.route.id, is_new and not call.route.streamed)
            outer.service_attempt.calling(of_a_service, with_its_request=bool(is_outers))
            outer.attempt_changed()
        if not call.route.attempts:
            call.route.endpoint, call.route.provider = endpoint, provider
        try:
            # A new call has its own task, so that no frame of it can lead to the caller's handle.
            stream = await open_call.canceller.run(
                partial(open_call.run, chain, request, scope, is_new=is_new),
                EventStream.aclose,
                own_task=is_new,
            )
        finally:
            if not open_call.has_run:
                open_call.finish()
                if is_new:
                    await call.fail()
        if stream is None:
            raise _closed_client(call, sent=any(each.may_have_left for each in scope.attempts))
        if of_a_service is not None:
            of_a_service.answer = channel_of(stream)
        if is_new and outer is not None and outer.call is not None and guarded_task():
            outer.call.close_at_end(channel_of(stream).take_hold())  # The layer may forget it.
        return hand_over(stream)

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do some work that closing treats as one call, with the calls that it makes."""
        open_call = self._admit(None)
        try:
            result: T | None = await open_call.canceller.run(
                partial(open_call.run_work, work), lambda _: asyncio.sleep(0), own_task=True
            )
        finally:
            open_call.finish()
        if result is None:
            raise _closed_client(None, sent=True)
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

    def _admit(self, call: Call | None) -> "_OpenCall":
        lists = []
        # A parent's grace covers this call between its attempts too, when none is in the parent.
        for each in self._family:
            if self._closed or (each._draining and each._refuses(call)):
                raise _closed_client(call, sent=False)
            if not each._closed:
                lists.append(each._open.get())
        return _OpenCall(self, call, lists)

    def _refuses(self, call: Call | None) -> bool:
        """While draining, refuse a call that is not part of one already in progress."""
        calls, task = {call, current_call()} - {None}, asyncio.current_task()
        in_progress = self._open.get().copy()
        return not (self._closed or any(c.call in calls or c.task is task for c in in_progress))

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
    """One client's part in a call. It is in the lists of that client and of its parents."""

    def __init__(
        self, client: OpenCalls, call: Call | None, lists: list[dict["_OpenCall", None]]
    ) -> None:
        self.client, self.call = client, call
        self.loop = asyncio.get_running_loop()
        self.canceller = CancelScope()
        self.end: Callable[[], None] = self.canceller.cancel
        self.has_run = False
        self.task: asyncio.Task[Any] | None = None  # While it is in the layers.
        self._lists = lists
        self._waiters: list[asyncio.Future[None]] = []
        for calls in lists:
            calls[self] = None

    async def run(
        self, chain: Service, request: Request, scope: Scope, *, is_new: bool
    ) -> EventStream:
        assert self.call is not None
        self.has_run, self.task = True, asyncio.current_task()
        token = current_scope.set(scope)
        try:
            stream = await chain.call(request)
        except (Exception, asyncio.CancelledError):
            try:
                if is_new:
                    await self.call.fail()
            finally:
                self.finish()
            raise
        except BaseException:
            self.finish()
            raise
        finally:
            self.task = None
            current_scope.reset(token)
        channel = channel_of(stream)
        self.end = channel.close
        channel.after_cleanup(self.finish)
        if is_new:
            self.call.answer(channel)
        return stream

    async def run_work(self, work: Callable[[], Awaitable[T]]) -> T:
        self.task = asyncio.current_task()
        try:
            return await work()
        finally:
            self.task = None

    def finish(self) -> None:
        while self._lists:
            del self._lists.pop()[self]
        wake_all(self._waiters)

    async def finished(self) -> None:
        if self._lists:
            self._waiters.append(waiter := self.loop.create_future())
            await waiter


def _scope_around(request: Request, call: Call | None) -> Scope | None:
    """Return the scope that a request comes from, which is not always the running task's.

    A worker task keeps the scope of the call that started it, while it serves later calls too.
    """
    scope = current_scope.get()
    if scope is not None and scope.call is marked_with(request):
        return scope
    if call is not None and (latest := call.latest_scope) is not None:
        is_in_a_service = latest.service_attempt and not latest.service_attempt.has_ended
        return latest if is_in_a_service else None
    if scope is None or scope.call is None or scope.call.is_running:
        return scope
    return None if scope.service_attempt and scope.service_attempt.has_ended else scope


def _is_streamed(charged_to: Scope | None) -> bool:
    """A request that a layer rebuilt and passed to `inner` still has the same caller."""
    if charged_to is None or charged_to.call is None or charged_to.service_attempt is not None:
        return True
    return charged_to.call.route.streamed


def _closed_client(call: Call | None, *, sent: bool) -> ClosedError:
    call_id = call.route.id if call else None
    return ClosedError("The client was closed. Make a new one.", sent=sent, call_id=call_id)
