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


def of_streams(change):
    @svir.layer
    async def changing(request, inner):
        return change(await inner.call(request))

    return lambda: changing


def of_events(change):
    """Make a layer that replaces each event with `change(event)`, or drops it for None."""

    async def changed(events):
        async for event in events:
            if (new := change(event)) is not None:
                yield new

    return of_streams(lambda stream: stream.transform(changed))


def of_completions(change):
    return of_events(
        lambda event: (
            svir.Completed(change(event.completion)) if isinstance(event, svir.Completed) else event
        )
    )


def of_text(change):
    return of_streams(lambda stream: stream.map_text(change))


def without_events(kind):
    return of_events(lambda event: None if isinstance(event, kind) else event)


def without_parts(kind):
    return of_completions(
        lambda done: done.replace(parts=[p for p in done.parts if not isinstance(p, kind)])
    )


def by_line(*, flush):
    async def lines(pieces):
        held = ""
        async for piece in pieces:
            ready, newline, held = (held + piece).rpartition("\n")
            yield ready + newline
        if flush:
            yield held

    return of_text(lines)


async def shouted(pieces):
    async for piece in pieces:
        yield piece.upper()


async def without_lone_spaces(pieces):
    async for piece in pieces:
        if piece.strip():
            yield piece


async def at_most_100_at_once(pieces):
    async for piece in pieces:
        yield piece[:100]


@pytest.mark.parametrize(
    "make",
    [
        of_events(lambda e: svir.Text(e.text.upper()) if isinstance(e, svir.Text) else e),
        of_events(lambda e: None if isinstance(e, svir.Text) and "." in e.text else e),
        of_completions(lambda done: done.replace(parts=["[redacted]"])),
    ],
)
async def test_streamed_text_must_be_the_text_of_the_completion(make):
    with pytest.raises(AssertionError, match="differs from its completion's"):
        await check_layer(make)


@pytest.mark.parametrize(
    ("make", "rule"),
    [
        (by_line(flush=False), "changes the text"),
        (of_text(shouted), "changes the text"),
        (of_text(without_lone_spaces), "changes the text, after .* a character at a time"),
        (of_text(at_most_100_at_once), "changes the text, after an answer sent whole"),
        (without_parts(svir.Reasoning), "changes the reasoning"),
        (without_events(svir.Reasoning), "changes the streamed reasoning"),
        (without_parts(svir.ToolCall), "changes the tool calls"),
        (without_events(svir.ToolCallDelta), "changes the streamed tool calls"),
        (of_completions(lambda done: done.replace(usage=None)), "changes the usage"),
    ],
)
async def test_a_layer_may_change_the_answer_unless_it_claims_not_to(make, rule):
    await check_layer(make)
    with pytest.raises(AssertionError, match=rule):
        await check_layer(make, unchanged=True)


def caching():
    answers = {}

    async def cache(request, inner):
        if done := answers.get(request.to_json()):
            return svir.EventStream.of(done.replace(usage=None))
        stream = await inner.call(request)
        stream.on_end(lambda outcome: answers.update({request.to_json(): outcome.completion}))
        return stream

    return svir.layer(cache)


def sharing(*, wakes_after=BaseException, passes_on_cancellation=False):
    """Make a layer in which equal calls wait for the first one's answer."""
    running = {}

    async def share(request, inner):
        key = request.to_json()
        while key in running:
            if done := await asyncio.shield(running[key]):
                return svir.EventStream.of(done)
        result = running[key] = asyncio.get_running_loop().create_future()
        try:
            async with await inner.call(request) as stream:
                done = await stream.completion()
        except wakes_after as error:
            if passes_on_cancellation and isinstance(error, asyncio.CancelledError):
                result.cancel()
            else:
                result.set_result(None)
            raise
        finally:
            del running[key]
        result.set_result(done)
        return svir.EventStream.of(done)

    return svir.layer(share)


ONE_CACHE = caching()


@pytest.mark.parametrize("make", [by_line(flush=True), caching, lambda: ONE_CACHE, sharing])
async def test_holding_back_caching_and_sharing_leave_the_answer_unchanged(make):
    await check_layer(make, unchanged=True)


@pytest.mark.parametrize(
    ("mistake", "rule"),
    [
        ({"wakes_after": Exception}, "hangs equal calls, after a cancellation"),
        ({"wakes_after": asyncio.CancelledError}, "hangs equal calls, after an error"),
        ({"passes_on_cancellation": True}, "cancels equal calls"),
    ],
)
async def test_equal_calls_must_outlive_the_first(mistake, rule, clock):
    tasks = asyncio.all_tasks()
    with pytest.raises(AssertionError, match=rule):
        await check_layer(lambda: sharing(**mistake))
    assert asyncio.all_tasks() == tasks


async def test_a_validating_layer_passes_with_a_reply_that_is_valid():
    def validated(done):
        done.parse(dict)
        return done

    with pytest.raises(AssertionError, match="fails a good answer"):
        await check_layer(of_completions(validated))
    reply = svir.Completion(parts=['{"tide": "high"}'], finish="stop")
    await check_layer(of_completions(validated), reply=reply, unchanged=True)
    with pytest.raises(svir.ConfigError, match="reply must be a Completion"):
        await check_layer(of_completions(validated), reply="{}")


SIGNATURE = svir.Opaque(api="messages", provider="anthropic", data={"signature": "abc"})


@pytest.mark.parametrize(
    "parts",
    [
        [],
        [svir.ToolCall(id="c", name="wind", arguments="")],
        [svir.Reasoning("Hm.", source="thinking", opaque=SIGNATURE), "At", " noon. "],
    ],
)
async def test_any_completion_may_be_the_reply(parts):
    reply = svir.Completion(parts=parts, finish="stop")
    await check_layer(by_line(flush=True), reply=reply, unchanged=True)


async def test_a_request_for_embeddings_can_be_checked():
    request = svir.Request("m", operation="embeddings").user("tide")
    await check_layer(caching, request=request, unchanged=True)
