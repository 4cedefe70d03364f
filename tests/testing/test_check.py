import asyncio
import gc

import pytest

import svir
from svir.testing import check_layer
from tests.support import careless


def loses_the_stream_when_cancelled():
    held = []

    async def broken(request, inner):
        held.append(await inner.call(request))
        await asyncio.sleep(0)
        return held.pop()

    return svir.layer(broken)


def starts_a_task():
    tasks = []

    async def broken(request, inner):
        tasks.append(asyncio.create_task(asyncio.sleep(60)))
        return await inner.call(request)

    return svir.layer(broken)


def retries_everything():
    async def broken(request, inner):
        try:
            return await inner.call(request)
        except asyncio.CancelledError:
            raise svir.TransportError() from None

    return svir.layer(broken)


def retries_the_whole_answer():
    async def broken(request, inner):
        try:
            return svir.EventStream.of(await (await inner.call(request)).completion())
        except svir.Error:
            return await inner.call(request)

    return svir.layer(broken)


def ignores_started():
    async def broken(request, inner):
        try:
            return await inner.call(request)
        except svir.ServerError:
            return await inner.call(request)

    return svir.layer(broken)


def forgets_to_release_on_an_error():
    slots = asyncio.Semaphore(2)

    async def broken(request, inner):
        await slots.acquire()
        stream = await inner.call(request)
        stream.on_end(lambda outcome: slots.release())
        return stream

    return svir.layer(broken)


def stays_busy_after_a_cancellation():
    busy = []

    async def broken(request, inner):
        if busy:
            raise svir.RejectedError("busy")
        busy.append(1)
        try:
            stream = await inner.call(request)
        except Exception:
            busy.pop()
            raise
        stream.on_end(lambda outcome: busy.pop())
        return stream

    return svir.layer(broken)


def sends_twice():
    async def broken(request, inner):
        await (await inner.call(request)).aclose()
        return await inner.call(request)

    return svir.layer(broken)


def always_raising(error):
    async def broken(request, inner):
        raise error()

    return lambda: svir.layer(broken)


@pytest.mark.parametrize(
    ("make", "rule"),
    [
        (sends_twice, "repeats a started request"),
        (always_raising(svir.ServerError), "fails a good answer"),
        (always_raising(svir.RejectedError), "fails a good answer.*request="),
        (loses_the_stream_when_cancelled, "leaves an inner stream open, after a cancellation"),
        (starts_a_task, "leaves a task running"),
        (retries_everything, "swallows a cancellation"),
        (retries_the_whole_answer, "repeats a started request"),
        (ignores_started, "repeats a started request"),
        (forgets_to_release_on_an_error, "blocks later calls"),
        (stays_busy_after_a_cancellation, "blocks later calls"),
    ],
)
async def test_a_broken_layer_fails_with_the_name_of_the_rule(make, rule):
    tasks = asyncio.all_tasks()
    with pytest.raises(AssertionError, match=rule):
        await check_layer(make)
    assert asyncio.all_tasks() == tasks and gc.isenabled()


async def test_a_callback_that_raises_fails_the_check():
    @svir.layer
    async def careless(request, inner):
        stream = await inner.call(request)
        stream.on_end(lambda outcome: outcome.usage.input)
        return stream

    with pytest.raises(AssertionError, match=r"on_end callback failed.*AttributeError"):
        await check_layer(lambda: careless)


async def test_a_layer_may_read_ahead_and_may_need_a_request_of_its_own():
    @svir.layer
    async def buffered(request, inner):
        assert request.context["tenant"]
        async with await inner.call(request) as stream:
            return svir.EventStream.of(await stream.completion())

    await check_layer(lambda: buffered, request=svir.Request("m", context={"tenant": "acme"}))


async def test_a_layer_that_forgets_to_return_or_is_given_as_itself_is_told_so():
    @svir.layer
    async def forgetful(request, inner):
        await (await inner.call(request)).aclose()

    with pytest.raises(svir.ConfigError, match="not an EventStream"):
        await check_layer(lambda: forgetful)
    with pytest.raises(svir.ConfigError, match="lambda"):
        await check_layer(forgetful)


@pytest.mark.parametrize("habit", [careless.makes_a_cycle, careless.keeps_the_stream])
async def test_a_layer_may_keep_the_stream_that_it_returns(habit):
    await check_layer(lambda: careless.Careless(habit))
