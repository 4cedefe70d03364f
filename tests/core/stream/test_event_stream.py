import asyncio
import math
import threading

import anyio
import pytest

from svir import (
    Client,
    ClosedError,
    Completed,
    Completion,
    ConfigError,
    EventStream,
    Reasoning,
    RejectedError,
    ServerError,
    Text,
    ToolCall,
    ToolCallDelta,
    TruncatedStreamError,
)
from svir.testing import FakeService
from tests.support import REQUEST, answer, eventually, turns


async def watched(*steps):
    """A stream of these steps, and the list that its outcome will be put in."""
    stream, outcomes = await FakeService(steps).call(REQUEST), []
    stream.on_end(outcomes.append)
    return stream, outcomes


async def unchanged(events):
    async for event in events:
        yield event


async def test_events_come_in_order_and_iteration_is_then_over():
    stream, outcomes = await watched("No", "on.", answer())
    assert [event async for event in stream] == [Text("No"), Text("on."), Completed(answer())]
    assert [event async for event in stream] == []
    assert await stream.completion() == answer()
    await stream.aclose()
    assert [(each.completion, each.usage, each.abandoned) for each in outcomes] == [
        (answer(), answer().usage, False)
    ]


async def test_a_failure_before_the_first_event_is_raised_by_the_call():
    with pytest.raises(ServerError) as caught:
        await watched(0.001, ServerError())
    assert not caught.value.started


async def test_a_failure_after_it_comes_after_the_events_and_is_the_same_each_time():
    error = ServerError()
    stream, outcomes = await watched("a", error)
    assert await anext(stream) == Text("a")
    for read in (stream.__anext__, stream.completion, stream.completion):
        with pytest.raises(ServerError) as caught:
            await read()
        assert caught.value is error and error.started
    assert [event async for event in stream] == []
    assert [each.error for each in outcomes] == [error]


async def test_a_closed_stream_has_no_completion():
    stream, outcomes = await watched("a", math.inf)
    await stream.aclose()
    assert [each.abandoned for each in outcomes] == [True]
    with pytest.raises(ClosedError):
        await stream.completion()


async def test_cancelling_a_read_ends_the_stream():
    stream, outcomes = await watched("a", math.inf)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await stream.completion()
    assert [each.abandoned for each in outcomes] == [True]


async def test_dropping_the_stream_ends_it_even_while_abort_is_held(no_collector):
    stream, outcomes = await watched("a", math.inf)
    stream = stream.transform(unchanged).map_text(unchanged)
    held = stream.abort, stream.waited
    await anext(stream)
    del stream
    await turns()
    assert [each.abandoned for each in outcomes] == [True]
    assert held[1]() == 0


async def test_on_event_sees_every_event_and_what_it_raises_ends_the_stream():
    stream, outcomes = await watched("a", "b", "c")
    seen = []

    def guard(event):
        seen.append(event)
        if event == Text("b"):
            raise RejectedError("no b")

    stream.on_event(guard)
    assert await anext(stream) == Text("a")
    with pytest.raises(RejectedError) as caught:
        await anext(stream)
    assert seen == [Text("a"), Text("b")]
    assert outcomes[0].error is caught.value


async def test_end_callbacks_run_innermost_first_and_before_the_last_item(loop_errors):
    order = []

    async def slow(outcome):
        await asyncio.sleep(0.01)
        order.append("inner")

    stream, _ = await watched("a")
    stream.on_end(slow)
    stream.on_end(lambda outcome: 1 / 0)
    stream = stream.transform(unchanged)
    stream.on_end(lambda outcome: order.append("outer"))
    async for event in stream:
        order.append(type(event).__name__)
    stream.on_end(lambda outcome: order.append("late"))

    assert order == ["Text", "inner", "outer", "Completed", "late"]
    assert [type(each["exception"]) for each in loop_errors] == [ZeroDivisionError]


async def test_abort_wakes_a_waiting_reader_and_inner_layers_see_the_error():
    inner, outcomes = await watched("a", math.inf)
    stream, error = inner.transform(unchanged), RejectedError()
    reading = asyncio.create_task(stream.completion())
    await turns()
    stream.abort(error)
    with pytest.raises(RejectedError):
        await reading
    assert [each.error for each in outcomes] == [error]


async def test_abort_drops_undelivered_events():
    stream = EventStream.of(answer())
    stream.abort(RejectedError())
    with pytest.raises(RejectedError):
        await anext(stream)


async def test_a_transform_that_does_not_complete_is_a_truncated_stream():
    async def first_only(events):
        yield await anext(events)

    inner, outcomes = await watched("a", math.inf)
    with pytest.raises(TruncatedStreamError):
        await inner.transform(first_only).completion()
    assert len(outcomes) == 1


async def test_closing_a_transform_that_was_never_read_closes_its_source():
    inner, outcomes = await watched("a", math.inf)
    await inner.transform(unchanged).aclose()
    assert [each.abandoned for each in outcomes] == [True]


async def test_map_text_may_hold_text_back_and_the_completion_cannot_leak_it():
    async def redact(pieces):
        yield "".join([piece async for piece in pieces]).replace("secret", "***")

    thought = Reasoning("hm", source="think")
    stream, _ = await watched(thought, "a sec", "ret b")
    *events, last = [event async for event in stream.map_text(redact)]
    assert events == [thought, Text("a *** b")]
    assert last.completion.parts == (thought, Text("a *** b"))


async def test_a_finished_answer_replays_as_one_event_for_each_part():
    done = Completion(parts=["a", ToolCall(id="c", name="t", arguments="{}")], finish="tool_calls")
    assert [event async for event in EventStream.of(done)] == [
        Text("a"),
        ToolCallDelta(index=0, id="c", name="t", arguments="{}"),
        Completed(done),
    ]


async def test_a_stream_can_be_handed_to_another_task():
    stream = await asyncio.create_task(Client(FakeService(["a", 0.001, "b"])).stream(REQUEST))
    assert (await asyncio.create_task(stream.completion())).text == "ab"


async def test_cleanup_finishes_for_a_reader_that_is_cancelled_at_every_await():
    cleaned = []

    async def events():
        try:
            yield Text("a")
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(0.01)
            cleaned.append("source")

    async def release(outcome):
        await asyncio.sleep(0.01)
        cleaned.append("callback")

    with anyio.move_on_after(0.01):
        async with await EventStream.start(events()) as stream:
            stream.on_end(release)
            await stream.completion()
    await eventually(lambda: cleaned == ["source", "callback"])


async def test_an_empty_piece_is_not_the_first_event():
    with pytest.raises(ServerError) as caught:
        await watched(Text(""), ServerError())
    assert not caught.value.started


async def test_only_one_of_two_readers_gets_the_last_item():
    stream, _ = await watched("a", 0.01)
    await anext(stream)
    items = await asyncio.gather(anext(stream, None), anext(stream, None))
    assert {type(item) for item in items} == {Completed, type(None)}


async def test_on_event_refuses_a_function_that_it_would_never_await():
    stream, _ = await watched("a")
    with pytest.raises(ConfigError, match="plain function"):
        stream.on_event(asyncio.sleep)


async def test_code_after_a_transforms_loop_may_refuse_the_answer():
    async def judge(events):
        async for event in events:
            yield event
        raise RejectedError("no")

    stream, _ = await watched("a")
    with pytest.raises(RejectedError):
        await stream.transform(judge).completion()


async def test_a_base_exception_in_a_source_reaches_the_reader():
    class Unusual(BaseException):
        pass

    async def broken(events):
        raise Unusual
        yield

    inner, outcomes = await watched("a", math.inf)
    with pytest.raises(Unusual):
        await inner.transform(broken).completion()
    assert [type(each.error) for each in outcomes] == [Unusual]
    with pytest.raises(Unusual):
        await EventStream.start(broken(None))


async def test_an_abort_ends_the_transforms_around_it_though_nobody_reads():
    inner, outcomes = await watched("a", math.inf)
    outer = inner.transform(unchanged).map_text(unchanged)
    outer.on_end(outcomes.append)
    inner.abort(error := RejectedError())
    await turns()
    assert [each.error for each in outcomes] == [error, error]


async def test_a_transform_may_recover_from_the_error_of_its_source():
    async def recover(events):
        try:
            async for event in events:
                yield event
        except ServerError:
            yield Completed(answer("Sorry."))

    inner, _ = await watched("a", ServerError())
    assert (await inner.transform(recover).completion()).text == "Sorry."


@pytest.mark.parametrize("delay", range(14))
def test_the_end_of_the_loop_skips_no_end_callback(delay):
    begun = []

    async def slow(outcome):
        begun.append("inner")
        await asyncio.sleep(0.001)

    async def main():
        inner = await FakeService(["a", math.inf]).call(REQUEST)
        inner.on_end(slow)
        inner.on_end(slow)
        stream = inner.transform(unchanged)
        stream.on_end(lambda outcome: begun.append("outer"))
        await anext(stream)
        del stream, inner
        await turns(delay)

    thread = threading.Thread(target=asyncio.run, args=[main()])  # To leave pytest's loop alone.
    thread.start()
    thread.join()
    assert begun == ["inner", "inner", "outer"]
