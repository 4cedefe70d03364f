"""One trial of `check_layer`: a fresh layer, a scripted inner service, and the rules to keep."""

import asyncio
import gc
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from time import monotonic
from typing import Any, NoReturn

import svir
from svir import (
    ConfigError,
    Error,
    EventStream,
    Layer,
    Outcome,
    RejectedError,
    Request,
    ServerError,
    Service,
)
from svir.testing.answers import Received
from svir.testing.fake_service import FakeService
from svir.testing.script import Script

_PATIENCE_SECONDS = 1.0
_SLOWEST_CALL_SECONDS = 5.0

Use = Callable[[Service, Request], Awaitable[Received | None]]
"""What a caller does with a service. It returns the answer if it reads all of it."""


async def read(service: Service, request: Request) -> Received:
    stream = await service.call(request)
    return Received([event async for event in stream], await stream.completion())


class Trial:
    """Calls one fresh layer, plays its inner service, and watches what happens in between.

    Args:
        when: Describes the trial in a failure's message.
        script: Returns the reply to each call that reaches the inner service.
        answer: The reply to the last call, which shows whether the layer still works.
    """

    def __init__(
        self,
        layer: Layer,
        request: Request,
        when: str,
        script: Callable[[], Script],
        answer: Script,
    ) -> None:
        self._request, self._when, self._script, self._answer = request, when, script, answer
        self._service = svir.layer(_handed_over).wrap(layer.wrap(self))
        self._tasks_before = asyncio.all_tasks()
        self._open: dict[object, Callable[[BaseException], None]] = {}
        self._inner_calls = 0
        self._broken = False
        self._repeated = False
        self._answered: list[tuple[str, Request]] = []
        self._crash: BaseException | None = None

    async def call(self, request: Request) -> EventStream:
        """Answer as the layer's inner service."""
        self._repeated |= self._broken
        self._inner_calls += 1
        script = self._script()
        try:
            stream = await FakeService(script).call(request)
        except Error as error:
            self._broken |= error.started
            raise
        self._open[key := object()] = stream.abort
        stream.on_end(partial(self._ended, key))
        if task := asyncio.current_task():  # By name, since a task keeps its stream alive.
            self._answered.append((task.get_name(), request))
        return stream

    def _ended(self, key: object, outcome: Outcome) -> None:
        del self._open[key]
        self._broken |= isinstance(outcome.error, ServerError)

    async def run(self, use: Use) -> Received | Error | None:
        """Make one call, and check that it leaves nothing behind."""
        self._broken = False
        task = asyncio.create_task(self._use(use))
        await asyncio.wait([task], timeout=_SLOWEST_CALL_SECONDS)
        if self._repeated:
            self.fail("repeats a started request", "the caller may already have shown its answer")
        if not task.done():
            self.fail("blocks later calls", "a call never ended; release what the last one took")
        self._crash = task.exception()
        await self._check_nothing_is_left()
        return task.result()

    async def cancel(self, wait: Callable[[], Awaitable[object]]) -> bool:
        """Cancel a call after `wait()`, and return whether it was still running by then."""
        task = asyncio.create_task(self._use(read))
        await wait()
        if not task.cancel():
            task.result()
            return False
        await asyncio.wait([task], timeout=_SLOWEST_CALL_SECONDS)
        if not task.cancelled():
            if task.done():
                task.exception()
            self.fail("swallows a cancellation", "let CancelledError through, after any cleanup")
        del task  # Its error's traceback holds the caller's handle.
        await self._check_nothing_is_left()
        return True

    async def check_equal_calls(self, *, cancel_first: bool) -> None:
        """Start two more calls while the first is running. All three must end, in any way."""
        # The tasks are local to this step, since a cancelled task keeps its stream alive.
        await self._run_equal_calls(cancel_first)
        await self._check_nothing_is_left()
        self._repeated = False  # The other calls were free to go on after the first one broke.

    async def _run_equal_calls(self, cancel_first: bool) -> None:
        first = asyncio.create_task(self._use(read))
        await self._wait_until(lambda: self._inner_calls > 0 or first.done())
        others = [asyncio.create_task(self._use(read)) for _ in range(2)]
        if cancel_first:
            await asyncio.sleep(0.01)
            first.cancel()
        done, pending = await asyncio.wait([first, *others], timeout=_SLOWEST_CALL_SECONDS)
        crashes = [task.exception() for task in done if not task.cancelled()]
        self._crash = next(filter(None, crashes), None)
        if pending:
            self.fail("hangs equal calls", "wake the calls that wait, however the first one ends")
        if any(task.cancelled() for task in others):
            self.fail("cancels equal calls", "one caller's cancellation must not reach the others")
        if self._crash:
            raise self._crash

    async def check_the_answer(self, expected: Received | None) -> None:
        """Check that a call succeeds, and that it delivers `expected` if that is given."""
        calls_before = self._inner_calls
        received = await self.run(read)
        if not isinstance(received, Received):
            self.fail("fails a good answer", f"the call raised {received!r}")
        if expected is None:
            return
        sent, got = expected.contents(), received.contents()
        if self._inner_calls == calls_before and received.completion.usage is None:
            del sent["the usage"]  # An answer from a cache has used no tokens.
        for name, value in sent.items():
            if got[name] != value:
                self.fail(f"changes {name}", f"{value!r} became {got[name]!r}")

    async def check_a_later_call(self) -> None:
        self._script = lambda: self._answer
        error = await self.run(read)
        # A refusal that says when to come back is a decision, as an open circuit is, not a leak.
        if isinstance(error, RejectedError) and error.retry_after is None:
            if not self._inner_calls:
                self.fail(
                    "fails a good answer", f"if it needs a certain request, pass request=. {error}"
                )
            self.fail("blocks later calls", f"the next call was refused: {error}")
        await self._wait_until(lambda: not self._new_tasks())

    async def check_a_plain_call(self) -> None:
        await self.check_the_answer(None)
        # A race of attempts has a task for each, and is decided before any has started.
        if any(self._answered.count(each) > 1 for each in self._answered):
            self.fail("repeats a started request", "call `inner` again only after an error")

    async def clean_up(self) -> None:
        self._script = lambda: self._answer
        for abort in list(self._open.values()):
            abort(AssertionError("check_layer has ended"))
        if tasks := self._new_tasks():
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=_PATIENCE_SECONDS)

    def fail(self, rule: str, hint: str) -> NoReturn:
        crash = f" It also raised {self._crash!r}." if self._crash else ""
        message = f"The layer {rule}, after {self._when}: {hint.rstrip('.')}.{crash}"
        raise AssertionError(message) from self._crash

    async def _use(self, use: Use) -> Received | Error | None:
        try:
            received = await use(self._service, self._request)
        except ConfigError:
            raise
        except Error as error:
            return error.with_traceback(None)
        if received and received.streamed_text != received.completion.text:
            self.fail(
                "streams a text that differs from its completion's",
                f"{received.streamed_text!r} is not {received.completion.text!r}; "
                "`stream.map_text` changes both",
            )
        return received

    async def _check_nothing_is_left(self) -> None:
        if not await self._wait_until(lambda: not self._open):
            self.fail(
                "leaves an inner stream open",
                "close each stream that you do not return",
            )
        if not await self._wait_until(lambda: not self._new_tasks()):
            self.fail("leaves a task running", f"end {self._new_tasks().pop().get_coro()!r}")

    def _new_tasks(self) -> set[asyncio.Task[Any]]:
        return asyncio.all_tasks() - self._tasks_before

    @staticmethod
    async def _wait_until(condition: Callable[[], bool]) -> bool:
        began = monotonic()
        while not condition():
            if (waited := monotonic() - began) > _PATIENCE_SECONDS:
                return False
            await asyncio.sleep(0 if waited < 0.002 else 0.005)
        return True


@asynccontextmanager
async def running(trial: Trial) -> AsyncIterator[Trial]:
    """Watch the event loop during a trial, and end the trial with one more good call."""
    collecting = gc.isenabled()
    loop, reports = asyncio.get_running_loop(), list[dict[str, Any]]()
    handler = loop.get_exception_handler()
    loop.set_exception_handler(lambda _, report: reports.append(report))
    gc.disable()  # A stream that only the collector closes stays open for an unknown time.
    try:
        yield trial
        await trial.check_a_later_call()
        for report in reports:
            trial.fail(
                "raises where no caller sees it",
                f"{report['message']}: {report.get('exception')!r}",
            )
    finally:
        loop.set_exception_handler(handler)
        if collecting:
            gc.enable()
        await trial.clean_up()


async def _handed_over(request: Request, inner: Service) -> EventStream:
    """Stand in for a client. A real one would hide leaks, by closing forgotten streams."""
    return await inner.call(request)
