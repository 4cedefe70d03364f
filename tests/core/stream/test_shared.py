import asyncio
import gc
import math

import pytest

import svir
from svir import Completed, Text
from svir.layers import SharedStream
from svir.testing import FakeService
from tests.support import REQUEST, turns


async def shared(*script):
    """A shared stream, and a list that gets its source's outcome."""
    stream, outcomes = await FakeService(script).call(REQUEST), []
    stream.on_end(outcomes.append)
    return SharedStream(stream), outcomes


async def texts(stream):
    return [event.text async for event in stream if not isinstance(event, Completed)]


async def test_each_reads_from_the_start_at_its_own_pace(clock):
    source, outcomes = await shared("a", 1, "b", 1, "c")
    idle, fast = source.join(), source.join()
    assert [await anext(fast), await anext(fast), clock()] == [Text("a"), Text("b"), 1]
    assert await asyncio.gather(texts(fast), texts(source.join())) == [["c"], [*"abc"]]
    assert await texts(idle) == await texts(source.join()) == [*"abc"]
    assert [each.completion.text for each in outcomes] == ["abc"] and clock() == 2


async def test_the_source_is_not_read_ahead_of_its_fastest_reader():
    source, outcomes = await shared("a", "b", "c")
    async with source.join() as reader:
        await anext(reader)
        await turns(100)
        assert outcomes == []
    assert outcomes[0].abandoned


@pytest.mark.parametrize("how", ["closes", "is cancelled", "is aborted", "is dropped"])
async def test_only_the_last_to_leave_closes_the_source(how, loop_errors):
    source, outcomes = await shared("a", math.inf)
    readers = [source.join(), source.join()]
    while readers:
        assert outcomes == []
        reader = readers.pop(0)
        await anext(reader)
        if how == "closes":
            await reader.aclose()
        elif how == "is aborted":
            reader.abort(svir.TimedOutError())
        elif how == "is cancelled":
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(reader), 0.001)
        del reader
        gc.collect(0)
        await turns()
    assert [each.abandoned for each in outcomes] == [how != "is aborted"]
    assert source.join() is None and loop_errors == []
    assert asyncio.all_tasks() == {asyncio.current_task()}


class OverdrawnError(svir.RejectedError):
    def __init__(self, *, dollars):
        super().__init__(f"Short of ${dollars}.", reason="overdrawn")


@pytest.mark.parametrize("error", [OverdrawnError(dollars=3), KeyError("tide")], ids=type)
async def test_a_break_reaches_every_reader_after_the_text_as_an_error_of_its_own(error):
    source, _ = await shared("a", "b", error)
    errors = []
    for reader in (source.join(), source.join()):
        assert [await anext(reader), await anext(reader)] == [Text("a"), Text("b")]
        with pytest.raises(type(error)) as caught:
            await anext(reader)
        errors.append(caught.value)
    assert errors[0] is not errors[1] and {*map(str, errors)} == {str(error)}
    assert source.join() is None
