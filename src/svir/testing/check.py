"""The rules that every layer must keep, tried against every way that a call can end."""

import asyncio
import gc
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from time import monotonic
from typing import Any, NoReturn

import svir
from svir import (
    BadRequestError,
    Completion,
    ConfigError,
    Error,
    EventStream,
    FinishReason,
    Layer,
    Outcome,
    RejectedError,
    Request,
    ServerError,
    Service,
    Text,
    Usage,
)
from svir.testing.fake_service import FakeService
from svir.testing.script import Script

_PATIENCE_SECONDS = 1.0
_SLOWEST_CALL_SECONDS = 5.0
_MOST_TURNS = 150
_REPEATS = 3  # So that a leak shows in a layer that has more than one slot.

_ANSWER = Completion(
    parts=[Text("High tide at noon.")], finish=FinishReason.STOP, usage=Usage(input=5, output=4)
)

Use = Callable[[Service, Request], Awaitable[object]]


async def check_layer(make_layer: Callable[[], Layer], *, request: Request | None = None) -> None:
    """Raise an `AssertionError` that names the rule, if a layer breaks one.

    A layer may not leave an inner stream open, leave a task running, swallow a cancellation,
    repeat a started request, block later calls, fail a good answer, or raise where no caller
    sees it.

    Args:
        make_layer: Returns a fresh layer each time. Give it one slot, so that a leak shows, and
            let any other limit allow four calls in a row.
        request: What to send, for a layer that needs a tenant or a certain model.
    """
    if not callable(make_layer):
        raise ConfigError("check_layer takes a function that makes the layer: `lambda: mine`.")
    request = request or Request("model").user("When is high tide?")

    def trial(when: str, script: Callable[[], Script]) -> Any:
        return _trial(make_layer, request, when, script)

    ways: list[tuple[str, Callable[[], Script], Use]] = [
        ("an answer", _answer, _read),
        ("an error before the start", lambda: BadRequestError("scripted"), _read),
        ("an error after the start", lambda: ["High", ServerError("scripted")], _read),
        ("an error from a layer that read ahead", lambda: ServerError(started=True), _read),
        ("aclose", _slow_answer, _close),
        ("aclose before any read", _slow_answer, _close_unread),
        ("a dropped stream", _slow_answer, _drop),
    ]
    for when, script, use in ways:
        async with trial(when, script) as each:
            for _ in range(_REPEATS):
                await each.run(use)
    replies = iter([ServerError("scripted", retry_after=0)])
    async with trial("a retryable error", lambda: next(replies, _answer())) as each:
        await each.run(_read)
    for when, stall in (("before", _stall), ("after", _stall_in_mid_answer)):
        async with trial(f"a cancellation {when} the start", stall) as each:
            for _ in range(_REPEATS):
                await each.cancel(lambda: asyncio.sleep(0.01))
    for turns in range(_MOST_TURNS):
        async with trial(f"a cancellation at await {turns}", _answer) as each:
            if not await each.cancel(partial(_turns, turns)):
                break
    async with trial("an answer", _answer) as each:
        await each.check_a_plain_call()


class _Trial:
    def __init__(self, layer: Layer, request: Request, when: str, script: Callable[[], Script]):
        self._request, self._when, self._script = request, when, script
        self._service = svir.layer(_handed_over).wrap(layer.wrap(self))
        self._tasks_before = asyncio.all_tasks()
        self._open: dict[object, Callable[[BaseException], None]] = {}
        self._reached = False
        self._broken = False
        self._repeated = False
        self._answered: list[tuple[str, Request]] = []
        self._crash: BaseException | None = None

    async def call(self, request: Request) -> EventStream:
        """The inner service."""
        self._repeated |= self._broken
        self._reached = True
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

    async def run(self, use: Use) -> Error | None:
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
        """Whether the call was still running when the time came to cancel it."""
        task = asyncio.create_task(self._use(_read))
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

    async def check_a_later_call(self) -> None:
        self._script = _answer
        error = await self.run(_read)
        # A refusal that says when to come back is a decision, as an open circuit is, not a leak.
        if isinstance(error, RejectedError) and error.retry_after is None:
            if not self._reached:
                self.fail(
                    "fails a good answer", f"if it needs a certain request, pass request=. {error}"
                )
            self.fail("blocks later calls", f"the next call was refused: {error}")
        await self._wait_until(lambda: not self._new_tasks())

    async def check_a_plain_call(self) -> None:
        if error := await self.run(_read):
            self.fail("fails a good answer", f"the call raised {error!r}")
        # A race of attempts has a task for each, and is decided before any has started.
        if any(self._answered.count(each) > 1 for each in self._answered):
            self.fail("repeats a started request", "call `inner` again only after an error")

    async def clean_up(self) -> None:
        self._script = _answer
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

    async def _use(self, use: Use) -> Error | None:
        try:
            await use(self._service, self._request)
        except ConfigError:
            raise
        except Error as error:
            return error.with_traceback(None)
        return None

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
async def _trial(
    make_layer: Callable[[], Layer], request: Request, when: str, script: Callable[[], Script]
) -> AsyncIterator[_Trial]:
    trial = _Trial(make_layer(), request, when, script)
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
    """A client would also close the streams that the layer forgets, and so hide that it does."""
    return await inner.call(request)


def _answer() -> Script:
    return ["High", " tide", " at noon.", _ANSWER]


def _slow_answer() -> Script:
    # It does end, for a layer that reads all of it before it shows any.
    return ["High", " tide", 0.02, " at noon.", _ANSWER]


def _stall() -> Script:
    return [math.inf]


def _stall_in_mid_answer() -> Script:
    return ["High", math.inf]


async def _turns(count: int) -> None:
    for _ in range(count):
        await asyncio.sleep(0)


async def _read(service: Service, request: Request) -> None:
    await (await service.call(request)).completion()


async def _close(service: Service, request: Request) -> None:
    async with await service.call(request) as stream:
        await anext(stream)


async def _close_unread(service: Service, request: Request) -> None:
    await (await service.call(request)).aclose()


async def _drop(service: Service, request: Request) -> None:
    async for _ in await service.call(request):
        break
