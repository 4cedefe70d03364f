"""Replies recorded from real providers. They are not ours to ship, so they may be absent."""

import json
import os
import random

import pytest

from svir import Error
from tests.support import body_of, comparable, cut_into, read, recorded

CASES = recorded("replies") + recorded("clouds")


@pytest.mark.parametrize("name", ["replies", "requests", "clouds"])
def test_the_recordings_are_here_when_they_were_promised(name):
    if not recorded(name) and not os.environ.get("SVIR_RECORDINGS"):
        pytest.skip("No recordings. Name their folder in SVIR_RECORDINGS.")
    assert len({case["api"] for case in recorded(name)}) >= 2


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
async def test_a_recorded_reply_reads_as_expected_whole_and_in_pieces(case):
    body = body_of(case)
    options = {name: case[name] for name in ("api", "status", "headers", "cut") if name in case}
    events, result = await read(body, **options)

    reading = reading_of(result)
    reading["whole"] = reading.get("finish") in ("stop", "tool_calls")
    for expected, call in zip(
        case["expect"].get("calls", ()), reading.get("calls", ()), strict=False
    ):
        assert "id" in expected or call.pop("id")
    if case["expect"].get("error") is True and "error" in reading:
        reading["error"] = True
    assert {name: reading.get(name) for name in case["expect"]} == case["expect"], result

    sizes = [random.Random(case["name"]).randint(1, 9) + len(body) // 4000]
    for size in sizes + [1] * (case["api"] in ("gemini", "converse")):
        cut_events, cut_result = await read(cut_into(body, size), **options)
        assert (cut_events, comparable(cut_result)) == (events, comparable(result))


def reading_of(result):
    if isinstance(result, Error):
        return {
            "error": result.kind,
            "retryable": result.retryable,
            "retry_after": result.retry_after,
        }
    return {
        "finish": result.finish,
        "text": result.text,
        "reasoning": "".join(entry.text for entry in result.reasoning),
        "calls": [
            {
                "id": call.id,
                "name": call.name,
                "arguments": json.loads(call.arguments.strip() or "{}"),
            }
            for call in result.calls
        ],
        "usage": result.usage and {"input": result.usage.input, "output": result.usage.output},
    }
