"""The working half of a stream: one task that owns the source and outlives any reader.

1. Only the channel's task touches the source. A reader waits on a future of its own, so however
   often it is cancelled, the source is not disturbed.
2. `state` changes only by the table in `states.py`.
3. Cleanup waits for the inner stream's end, and then runs the end callbacks.
4. Nothing here refers to the caller's `EventStream`, so dropping that is noticed at once.
"""

import asyncio
import weakref
from collections import deque
from collections.abc import Callable

from svir.core.errors import Error
from svir.core.model.completion import Completion, Usage, with_charges
from svir.core.model.events import Event, deltas_of
from svir.core.outcome import Charge, Outcome, Response
from svir.core.runtime import clock
from svir.core.runtime.holds import Hold
from svir.core.runtime.tasks import despite_shutdown, report, spawn, wake_all
from svir.core.stream.end_callbacks import EndCallback, EndCallbacks
from svir.core.stream.pauses import Pauses
from svir.core.stream.sink import Sink, Source
from svir.core.stream.states import TRANSITIONS, State


class Channel:
    """Buffers events between the source's task and the reader. It is the source's `Sink`.

    Attributes:
        result: What the source returned or raised.
        outcome: How the stream ended.
        call_id: The call that the stream belongs to, if any.
        hold: Names the task that is using the stream, while it is among a call's layers.
    """

    def __init__(self, source: Source, inner: "Channel | None" = None) -> None:
        self.state = State.NEW
        self.events: deque[Event] = deque()
        self.push: Callable[[Event], None] = self.events.append
        self.result: Completion | Exception | None = None
        self.outcome: Outcome | None = None
        self.response: Response | None = inner.response if inner else None
        self.hold: Hold | None = None
        self.connection: asyncio.Transport | None = None
        self._usage: Callable[[], Usage | None] = inner.last_usage if inner else _nothing
        self.call_id: str | None = inner.call_id if inner else None
        self._charges: Callable[[], tuple[Charge, ...]] = inner._charges if inner else tuple
        self._outer: Callable[[], Channel | None] = _nothing
        self._inner = inner
        self._source = source
        self._task: asyncio.Task[None] | None = None
        self._callbacks = EndCallbacks()
        self._pauses: Pauses | None = None
        self._readers: list[asyncio.Future[None]] = []  # Woken by an event or a change of state.
        self._sleeper: list[asyncio.Future[None]] = []  # The task, woken by a reader or the end.
        self._waiting_since = 0.0
        if inner is not None:
            inner._outer, self.hold, inner.hold = weakref.ref(self), inner.hold, None
            if self.hold is not None:
                self.hold.point_to(self.close, self.cleaned_up)

    @classmethod
    def replaying(cls, completion: Completion) -> "Channel":
        """Return a channel that has all the events of a finished answer."""

        async def finished(_: Sink) -> Completion:
            return completion

        channel = cls(finished)
        channel.events.extend(deltas_of(completion))
        channel._usage = lambda: completion.usage
        return channel

    def _step(self, step: str) -> bool:
        """Take a step, if the table has it for the present state."""
        state = TRANSITIONS[self.state].get(step)
        if state is None:
            return False
        was_running, self.state = self.state is State.RUNNING, state
        if was_running and step != "return":
            self._cancel_source()
        return True

    # The source's side

    def flush(self) -> bool:
        if not self.events:
            return False
        if self._pauses is not None:
            self._pauses.saw(self.events)
        wake_all(self._readers)
        return True

    async def drain(self) -> None:
        began = clock.now() if self._pauses is not None else 0.0
        while self.outcome is None and not self._readers:
            await self._sleep()
        if self._pauses is not None:
            self._pauses.skip(clock.now() - began)
        if self.outcome is not None:
            raise asyncio.CancelledError

    def fail(self, error: Exception) -> None:
        if self._step("fail"):
            self.result = error

    def describe(self, response: Response, usage: Callable[[], Usage | None]) -> None:
        self.response, self._usage = response, usage

    # The call's side

    def belong_to(self, call_id: str, charges: Callable[[], tuple[Charge, ...]]) -> None:
        """Name the call, for the stream's error, and its charges, for the outcome."""
        if self.outcome is None:
            self.call_id, self._charges = call_id, charges

    def take_hold(self) -> Hold | None:
        """Record that the current task has the stream. Returns the hold if it is a new one."""
        if self.hold is not None:
            self.hold.take()
        elif self.outcome is None:
            self.hold = Hold(self.close, self.cleaned_up)
            self.hold.take()
            return self.hold
        return None

    def release_hold(self) -> None:
        if self.hold is not None:
            self.hold.release()
            self.hold = None

    def derives_from(self, other: "Channel") -> bool:
        return self is other or (self._inner is not None and self._inner.derives_from(other))

    @property
    def pauses(self) -> Pauses | None:
        """The record of pauses that the innermost stream keeps, once its source has started."""
        return self._pauses if self._inner is None else self._inner.pauses

    # The reader's side

    def changed(self) -> asyncio.Future[None]:
        """A future for the next event, the source's return or the stream's end."""
        loop = (self._task or self.start()).get_loop()
        self._readers.append(reader := loop.create_future())
        self._waiting_since = loop.time()
        if self._sleeper:
            wake_all(self._sleeper)
        return reader

    async def let_events_gather(self, seconds: float) -> None:
        """Wait, and meanwhile leave what arrives in the socket, to be read all at once."""
        if self._inner is not None:
            return await self._inner.let_events_gather(seconds)
        connection = self.connection
        if connection is None or connection.is_closing() or not connection.is_reading():
            return await asyncio.sleep(seconds)
        connection.pause_reading()
        try:
            await asyncio.sleep(seconds)
        finally:
            if not connection.is_closing():
                connection.resume_reading()

    def waited(self) -> float:
        if not self._readers or self.outcome is not None:
            return 0.0
        return self._readers[0].get_loop().time() - self._waiting_since

    def with_charges(self, completion: Completion) -> Completion:
        """Return the completion as the reader gets it, with the charges of the stream's call."""
        return with_charges(completion, self._charges()) if self.call_id else completion

    def complete(self, completion: Completion) -> None:
        usage = completion.usage or self.last_usage()
        charges = completion.charges if self.call_id else ()
        self._end(Outcome(completion=completion, usage=usage, charges=charges))

    def abort(self, error: BaseException) -> None:
        self._end(Outcome(error=error, usage=self.last_usage(), charges=self._charges()))

    def close(self) -> None:
        if self.outcome is None:
            self._end(Outcome(abandoned=True, usage=self.last_usage(), charges=self._charges()))

    def close_soon(self) -> None:
        """Close from any thread, or from a finalizer, which may interrupt any line of this one."""
        if self.outcome is None and self._task and not self._task.get_loop().is_closed():
            self._task.get_loop().call_soon_threadsafe(self.close)

    async def cleaned_up(self) -> None:
        """Wait for the end callbacks. Cancelling this wait does not disturb them."""
        while self.state is not State.ENDED and self._can_be_awaited():
            self._readers.append(reader := asyncio.get_running_loop().create_future())
            await reader

    def on_end(self, callback: EndCallback) -> None:
        self._callbacks.add(callback)
        if self._task is None:
            self.start()
        elif self.outcome and self._step("late callback"):
            if self._callbacks.run_plain(self.outcome):
                self._step("cleaned")
            else:
                self._task = spawn(self._clean_up, self._task_done)

    def after_cleanup(self, function: Callable[[], object]) -> None:
        """Call a function after every end callback, even those that are added later."""
        if self.state is State.ENDED:
            function()
        else:
            self._callbacks.finalizers.append(function)
            self.start()

    # The task

    def start(self) -> asyncio.Task[None]:
        self._task = self._task or spawn(self._run, self._task_done)
        return self._task

    async def _run(self) -> None:
        try:
            if self._step("start"):
                await self._run_source()
            while self.outcome is None:
                await self._sleep()
        except asyncio.CancelledError:  # By `close`, by `abort` or by the loop's shutdown.
            self.close()
        await self._clean_up()

    async def _run_source(self) -> None:
        if self._inner is None:
            self._pauses = Pauses(asyncio.get_running_loop().time)
        try:
            completion = await self._source(self)
            self.result = self.result or completion
        except asyncio.CancelledError:
            if self.state is not State.FAILING or self.start().uncancel():
                raise
        except Exception as error:
            if self.outcome is None:
                self.result = self.result or error
            elif not isinstance(error, Error) and error is not self.outcome.error:
                report("a stream's source failed while it was being closed", error)
        finally:
            del self._source  # It holds the request, which a finished stream has no use for.
            self.connection = None
            self._step("return")
        self.flush()  # The last events may have come together with an error.
        wake_all(self._readers)

    async def _clean_up(self) -> None:
        assert self.outcome is not None
        if self._inner is not None:
            await despite_shutdown(self._inner.cleaned_up)
        await self._callbacks.run_all(self.outcome)
        self._step("cleaned")
        wake_all(self._readers)

    def _task_done(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():  # By the loop's shutdown, before it had begun.
            self.close()
        elif (error := task.exception()) is None:
            return
        elif self.outcome is None:  # The source raised a BaseException that is no Exception.
            self.abort(error)
        else:
            report("a stream's cleanup failed", error)
        self._task = spawn(self._clean_up, self._task_done)

    def _end(self, outcome: Outcome) -> None:
        if self.outcome is not None:
            return
        loop = self.start().get_loop()
        if _running_loop() is not loop:
            if not loop.is_closed():
                loop.call_soon_threadsafe(self._end, outcome)
            return
        self.outcome, self._charges = outcome, tuple
        self.release_hold()
        self.events.clear()
        if isinstance(outcome.error, Error):
            self._mark_started(outcome.error)
        if self._inner is not None:
            if outcome.error is None:
                self._inner.close()
            else:
                self._inner.abort(outcome.error)
        if isinstance(outcome.error, Error) and self.call_id is not None:
            outcome.error.call_id = self.call_id
        self._step("end")
        wake_all(self._sleeper)
        wake_all(self._readers)
        # A transform runs only while it is being read, so it would not notice this error by itself.
        outer = self._outer()
        if outer and outcome.error is not None and not outer._readers and not outer._is_running():
            outer.abort(outcome.error)

    def _mark_started(self, error: Error) -> None:
        error.started = error.sent = True
        if self.response is not None:
            error.endpoint = error.endpoint or self.response.endpoint
            error.provider = error.provider or self.response.provider
            error.request_id = error.request_id or self.response.request_id

    def _cancel_source(self) -> None:
        if self._is_running():
            # A task that cancels itself is hit at its next await, which may be in its cleanup.
            asyncio.get_running_loop().call_soon(self._cancel_source)
        elif self.state in (State.FAILING, State.STOPPING):
            self.start().cancel()

    def _is_running(self) -> bool:
        return asyncio.current_task() is self._task

    def _can_be_awaited(self) -> bool:
        """Whether this task may wait for the cleanup: not on another loop, nor from within it."""
        if self._task is None or self._task.get_loop() is not asyncio.get_running_loop():
            return False
        return asyncio.current_task() not in (self._task, self._callbacks.task)

    def _sleep(self) -> asyncio.Future[None]:
        self._sleeper.append(sleeper := self.start().get_loop().create_future())
        return sleeper

    def last_usage(self) -> Usage | None:
        if isinstance(self.result, Completion) and self.result.usage:
            return self.result.usage
        return self._usage()


def _nothing() -> None:
    return None


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
