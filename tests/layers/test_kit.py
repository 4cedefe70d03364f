import asyncio
import errno
import inspect
import math
import time

import pytest

import svir
from svir import Client, ServerError, TimedOutError
from svir.layers import Attempt, Timeout, call_with_end, note, on_note, server_failed
from svir.testing import FakeService, check_layer
from tests.support import REQUEST, answer, turns


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("reply", "ending"),
    [
        (answer(), "completion"),
        (ServerError(), "error"),
        (KeyError(), "error"),
        (["a", ServerError()], "error"),
        ([math.inf], "abandoned"),
        (["a", math.inf], "abandoned"),
    ],
)
async def test_call_with_end_reports_once_however_the_call_ends(reply, ending, is_async, clock):
    outcomes = []

    async def slowly(outcome):
        await asyncio.sleep(1)
        outcomes.append(outcome)

    async def read():
        on_end = slowly if is_async else outcomes.append
        await (await call_with_end(FakeService(reply), REQUEST, on_end)).completion()

    await asyncio.gather(asyncio.wait_for(read(), 5), return_exceptions=True)
    assert [bool(getattr(each, ending)) for each in outcomes] == [True]


async def test_an_on_end_that_raises_does_not_hide_the_calls_error(loop_errors):
    with pytest.raises(ServerError):
        await call_with_end(FakeService(ServerError()), REQUEST, lambda outcome: 1 / 0)
    assert [type(each["exception"]) for each in loop_errors] == [ZeroDivisionError]


async def test_an_attempt_may_be_waited_for_many_times_and_by_many(clock):
    attempt = Attempt(FakeService([5, "ok"]), REQUEST)
    impatient = asyncio.create_task(attempt.ends_within(None))
    assert await asyncio.gather(attempt.ends_within(1), attempt.ends_within(2)) == [False, False]
    impatient.cancel()
    assert (await attempt.ends_within(9), clock()) == (True, 5)
    stream = await attempt.result()
    await attempt.abandon()
    assert (await stream.completion()).text == "ok"


@pytest.mark.parametrize("delay", range(8))
async def test_an_abandoned_attempt_leaves_nothing(delay, no_collector):
    tasks, attempt = asyncio.all_tasks(), Attempt(FakeService(["a", math.inf]), REQUEST)
    await turns(delay)
    await attempt.abandon()
    assert asyncio.all_tasks() == tasks
    with pytest.raises(svir.ClosedError):
        await attempt.result()


async def test_deadlines_and_a_caller_that_all_give_up_cancel_the_layers_once(clock):
    cleaned = []

    @svir.layer
    async def careful(request, inner):
        try:
            return await inner.call(request)
        finally:
            await asyncio.sleep(10)
            cleaned.append(clock())

    client = Client(
        FakeService(lambda r: [math.inf]), [Timeout(total=2), Timeout(silence=1), careful]
    )
    with pytest.raises(TimedOutError, match="total"):
        await client.complete(REQUEST)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.complete(REQUEST), 3)
    assert cleaned == [11, 22]


async def test_a_deadline_works_within_the_cleanup_of_a_cancelled_call(clock):
    @svir.layer
    async def last_word(request, inner):
        try:
            return await inner.call(request)
        finally:
            assert await Attempt.within(5, inner, request) is None

    with pytest.raises(TimedOutError):
        await Client(FakeService(lambda r: [math.inf]), [Timeout(total=1), last_word]).call(REQUEST)
    assert clock() == 6


async def test_on_note_hears_layers_callbacks_and_transforms_but_not_itself():
    heard = []

    async def noting(events):
        note("transform")
        async for event in events:
            yield event

    @svir.layer
    async def talkative(request, inner):
        note("layer", kept=1, absent=None)
        stream = await inner.call(request)
        stream.on_event(lambda event: note(type(event).__name__))
        stream = stream.transform(noting)
        stream.on_end(lambda outcome: note("end"))
        stream.on_event(lambda event: note("outer"))
        return stream

    with on_note(lambda event, fields: heard.append((event, dict(fields))) or note("echo")):
        stream = await Client(FakeService("ok"), [talkative]).stream(REQUEST)
    note("outside")
    await stream.completion()
    assert heard[0] == ("layer", {"kept": 1})
    assert [event for event, _ in heard[1:]] == [
        "transform",
        "Text",
        "outer",
        "Completed",
        "outer",
        "end",
    ]


def caused_by(cause):
    error = svir.TransportError(sent=False)
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "failed"),
    [
        (ServerError(status=503), True),
        (svir.TruncatedStreamError(started=True), True),
        (caused_by(ConnectionRefusedError(errno.ECONNREFUSED, "")), True),
        (TimedOutError(deadline="connect", sent=False), True),
        (TimedOutError(deadline="first_token"), True),
        (TimedOutError(deadline="first_token", sent=False), False),
        (TimedOutError(deadline="total", started=True), False),
        (caused_by(OSError(errno.EMFILE, "")), False),
        (svir.RateLimitedError(), False),
        (svir.RejectedError(), False),
        (KeyError(), False),
        (None, False),
    ],
)
def test_server_failed_tells_the_servers_faults_from_ours(error, failed):
    assert server_failed(error) is failed


class Breaker:
    def __init__(self):
        self.failures, self.open_until = 0, 0

    def wrap(self, inner):
        return svir.layer(self.call).wrap(inner)

    async def call(self, request, inner):
        if (wait := self.open_until - time.monotonic()) > 0:
            raise svir.RejectedError("Open.", reason="circuit_open", retry_after=wait)
        return await call_with_end(inner, request, self.ended)

    def ended(self, outcome):
        self.failures = self.failures + 1 if server_failed(outcome.error) else 0
        if self.failures >= 2:
            self.open_until = time.monotonic() + 30


@svir.layer
async def hedge(request, inner):
    attempts = [Attempt(inner, request)]
    try:
        if not await attempts[0].ends_within(0.001):
            attempts.append(Attempt(inner, request))
        waits = {asyncio.create_task(each.ends_within(None)): each for each in attempts}
        done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        winner = waits[done.pop()]
        await asyncio.gather(*(each.abandon() for each in attempts if each is not winner))
        return await winner.result()
    except BaseException:
        await asyncio.gather(*(each.abandon() for each in attempts))
        raise


async def test_a_users_own_breaker_and_hedge_are_short_and_keep_the_rules(clock):
    for source in (Breaker, hedge.function):
        assert len(inspect.getsourcelines(source)[0]) < 25
    await check_layer(Breaker)
    await check_layer(lambda: hedge)
    assert (await Client(FakeService([9, "a"], "b"), [hedge]).complete(REQUEST)).text == "b"


@pytest.mark.parametrize("is_handed_on", [False, True])
async def test_a_forgotten_attempt_is_abandoned_unless_a_task_waits_for_it(is_handed_on, clock):
    outcomes, tasks = [], []

    async def finish(attempt):
        await (await attempt.result()).completion()

    @svir.layer
    async def careless(request, inner):
        attempt = Attempt(inner, request)
        await attempt.ends_within(1)
        if is_handed_on:
            tasks.append(asyncio.create_task(finish(attempt)))
        raise TimedOutError()

    watching = svir.layer(lambda request, inner: call_with_end(inner, request, outcomes.append))
    with pytest.raises(TimedOutError):
        await Client(FakeService([9, "ok"]), [careless, watching]).complete(REQUEST)
    await asyncio.gather(*tasks)
    await turns()
    assert [each.abandoned for each in outcomes] == [not is_handed_on]
