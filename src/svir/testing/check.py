"""The rules that every layer must keep, tried against every way that a call can end."""

import asyncio
import math
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial

from svir import (
    BadRequestError,
    Completed,
    Completion,
    ConfigError,
    Layer,
    Request,
    ServerError,
    Service,
)
from svir.testing import answers
from svir.testing.fake_service import FakeService
from svir.testing.script import Script
from svir.testing.trial import Trial, Use, read, running

_MOST_TURNS = 150
_REPEATS = 3  # So that a leak shows in a layer that has more than one slot.
_PAUSE_SECONDS = 0.02


async def check_layer(
    make_layer: Callable[[], Layer],
    *,
    request: Request | None = None,
    reply: Completion | None = None,
    unchanged: bool = False,
) -> None:
    """Raise an `AssertionError` that names the rule, if a layer breaks one.

    A layer may not leave an inner stream open, leave a task running, swallow a cancellation,
    repeat a started request, block later calls, fail a good answer, or raise where no caller
    sees it. The text that it streams must be its completion's text. When one of several equal
    calls fails or is cancelled, the others must not hang or be cancelled with it.

    Args:
        make_layer: Returns a fresh layer each time. Give it one slot, so that a leak shows, and
            let any other limit allow four calls in a row.
        request: What to send, for a layer that needs a tenant or a certain model.
        reply: What to answer with, for a layer that validates the answer.
        unchanged: Also fail a layer that loses or alters text, reasoning, tool calls or usage.
            The default reply then has all four.
    """
    if not callable(make_layer):
        raise ConfigError("check_layer takes a function that makes the layer: `lambda: mine`.")
    if reply is None:
        reply = answers.RICH_ANSWER if unchanged else answers.PLAIN_ANSWER
    elif not isinstance(reply, Completion):
        raise ConfigError(f"reply must be a Completion, not {type(reply).__name__}.")
    checks = _Checks(make_layer, request or Request("model").user("When is high tide?"), reply)
    await checks.endings()
    await checks.good_answers(unchanged)
    await checks.cancellations()
    await checks.equal_calls()


class _Checks:
    """The trials that a layer goes through. All use one reply, since a layer may cache it."""

    def __init__(self, make_layer: Callable[[], Layer], request: Request, reply: Completion):
        self._make_layer, self._request, self._reply = make_layer, request, reply
        self._first, *self._rest = *answers.events_of(reply, answers.by_word), Completed(reply)
        self._answer: Script = [self._first, *self._rest]
        # This answer does end, for a layer that reads all of it before it shows any.
        self._slow_answer: Script = [self._first, _PAUSE_SECONDS, *self._rest]

    async def endings(self) -> None:
        ways: list[tuple[str, Callable[[], Script], Use]] = [
            ("an answer", lambda: self._answer, read),
            ("an error before the start", lambda: BadRequestError("scripted"), read),
            ("an error after the start", lambda: [self._first, ServerError("scripted")], read),
            ("an error from a layer that read ahead", lambda: ServerError(started=True), read),
            ("aclose", lambda: self._slow_answer, _close),
            ("aclose before any read", lambda: self._slow_answer, _close_unread),
            ("a dropped stream", lambda: self._slow_answer, _drop),
        ]
        for when, script, use in ways:
            async with self._trial(when, script) as trial:
                for _ in range(_REPEATS):
                    await trial.run(use)
        script = self._first_time(ServerError("scripted", retry_after=0))
        async with self._trial("a retryable error", script) as trial:
            await trial.run(read)

    async def cancellations(self) -> None:
        stalls: dict[str, Callable[[], Script]] = {
            "a cancellation before the start": lambda: [math.inf],
            "a cancellation after the start": lambda: [self._first, math.inf],
        }
        for when, stall in stalls.items():
            async with self._trial(when, stall) as trial:
                for _ in range(_REPEATS):
                    await trial.cancel(lambda: asyncio.sleep(0.01))
        for turns in range(_MOST_TURNS):
            async with self._trial(f"a cancellation at await {turns}") as trial:
                if not await trial.cancel(partial(_yield_to_the_loop, turns)):
                    break

    async def good_answers(self, unchanged: bool) -> None:
        async with self._trial("an answer") as trial:
            await trial.check_a_plain_call()
        splitters: dict[str, answers.Splitter] = {
            "an answer sent whole": answers.whole,
            "an answer sent word by word": answers.by_word,
            "an answer sent a character at a time": answers.by_character,
        }
        for when, split in splitters.items():
            script = [*answers.events_of(self._reply, split), Completed(self._reply)]
            expected = await read(FakeService(script), self._request) if unchanged else None
            async with self._trial(when, script.copy) as trial:
                for _ in range(2):  # The second answer may come from a cache.
                    await trial.check_the_answer(expected)

    async def equal_calls(self) -> None:
        # Each script pauses, so that the other calls arrive while the first is still running.
        ways: list[tuple[str, Script, bool]] = [
            ("an error before the start", [_PAUSE_SECONDS, BadRequestError("scripted")], False),
            ("an error after the start", [self._first, _PAUSE_SECONDS, ServerError()], False),
            ("a cancellation before the start", [_PAUSE_SECONDS, self._first, *self._rest], True),
            ("a cancellation after the start", self._slow_answer, True),
        ]
        for when, script, cancel_first in ways:
            async with self._trial(f"{when} of the first", self._first_time(script)) as trial:
                await trial.check_equal_calls(cancel_first=cancel_first)

    def _trial(
        self, when: str, script: Callable[[], Script] | None = None
    ) -> AbstractAsyncContextManager[Trial]:
        script = script or (lambda: self._answer)
        return running(Trial(self._make_layer(), self._request, when, script, self._answer))

    def _first_time(self, script: Script) -> Callable[[], Script]:
        """Reply with `script` to the first call, and with a good answer to the later ones."""
        scripts = iter([script])
        return lambda: next(scripts, self._answer)


async def _yield_to_the_loop(count: int) -> None:
    for _ in range(count):
        await asyncio.sleep(0)


async def _close(service: Service, request: Request) -> None:
    async with await service.call(request) as stream:
        await anext(stream)


async def _close_unread(service: Service, request: Request) -> None:
    await (await service.call(request)).aclose()


async def _drop(service: Service, request: Request) -> None:
    async for _ in await service.call(request):
        break
