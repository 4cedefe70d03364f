"""Feed damaged input to everything that parses. Only `svir.Error` may come out.

Run it with `scripts/fuzz [seconds] [seed]`. The test suite runs a few seeded rounds.
"""

import asyncio
import json
import random
import sys
import time
from collections import Counter
from contextlib import suppress

import structlog
from botocore.eventstream import EventStreamBuffer

from svir import Completion, Error, Limits, Request
from svir.server import http_client
from svir.testing import FakeService
from tests.support import ROOT, chat, comparable, delta, frames, read, sent
from tests.support.bodies import BODIES
from tests.support.gateway import PATHS
from tests.support.replies import (
    ALL_TOOL_TURNS,
    CALLED,
    CLOUD_SEARCHES,
    CONVERSE_BLOCKS,
    GEMINI_PARTS,
    SAID,
    SEARCHES,
    THOUGHT,
    candidate,
)

STORED = [(ROOT / f"tests/fixtures/request-v{n}.json").read_bytes() for n in (1, 2)]
DOCUMENTS = {
    "chat": {
        "choices": [{"message": {"content": "a", "tool_calls": [{}]}, "finish_reason": "stop"}]
    },
    "messages": {"content": [{"type": "tool_use", "name": "t"}], "stop_reason": "tool_use"},
    "responses": {"status": "completed", "output": [THOUGHT, SAID, CALLED]},
    "gemini": candidate(*GEMINI_PARTS, finish="STOP"),
    "converse": {"output": {"message": {"content": CONVERSE_BLOCKS}}, "stopReason": "tool_use"},
}
SCRAPS = [
    b"\r",
    b"\n",
    b"\n\n",
    b"data:",
    b"error:",
    b"[DONE]",
    b"\xef\xbb\xbf",
    b"\xff",
    b"\\ud83c",
    b'"',
    b"{",
]
VALUES = [
    None,
    True,
    -1,
    10**30,
    1.5,
    float("nan"),
    "",
    "error",
    "\ud83c",
    "\udf0a",
    [],
    {},
    [[]],
    [{}],
    {"type": {}},
]
KEYS = [
    "type",
    "error",
    "index",
    "id",
    "text",
    "content",
    "usage",
    "delta",
    "message",
    "name",
    "code",
    "data",
    "thought",
    "toolUse",
    "image",
    "promptFeedback",
]
WORDS = [
    "<think>",
    "</think>",
    "<",
    "<th",
    "ink>",
    "`",
    "```",
    "{",
    " ",
    "a",
    "\n",
    "\ud83c",
    "\udf0a",
]


def with_a_changed_value(random, value):
    if isinstance(value, dict) and random.random() < 0.85:
        key = random.choice(list(value) if value and random.random() < 0.85 else KEYS)
        return value | {key: with_a_changed_value(random, value.get(key))}
    if isinstance(value, list) and value and random.random() < 0.85:
        index = random.randrange(len(value))
        return [*value[:index], with_a_changed_value(random, value[index]), *value[index + 1 :]]
    return random.choice(VALUES)


def damaged(random, body):
    for _ in range(random.randint(1, 3)):
        events, way = body.split(b"\n\n"), random.random()
        index = random.randrange(len(events))
        if way < 0.55:
            head, brace, rest = events[index].partition(b"{")
            with suppress(ValueError):
                changed = with_a_changed_value(random, json.loads(brace + rest))
                events[index] = head + json.dumps(changed).encode()
        elif way < 0.75:
            events[index : index + random.randint(0, 1)] = random.choices(
                events, k=random.randint(0, 2)
            )
        else:
            at = random.randint(0, len(events[index]))
            scrap = random.choice([*SCRAPS, random.randbytes(2), b""])
            events[index] = events[index][:at] + scrap + events[index][at + random.randint(0, 9) :]
        body = b"\n\n".join(events)
    return body


def with_damaged_frames(random, body):
    """Mostly inside frames whose checksums are right, since no other damage gets past them."""
    if random.random() < 0.2:
        return damaged(random, body)
    (buffer := EventStreamBuffer()).add_data(body)
    events = [(each.headers[":event-type"], json.loads(each.payload)) for each in buffer]
    for _ in range(random.randint(1, 3)):
        index, way = random.randrange(len(events)), random.random()
        name, payload = events[index]
        if way < 0.7:
            events[index] = name, with_a_changed_value(random, payload)
        elif way < 0.85:
            events[index] = random.choice([*events, ("throttlingException", {})])[0], payload
        else:
            events[index : index + 1] = random.choices(events, k=random.randint(0, 2))
    return frames(*events)


def cut_at_random(random, whole):
    cuts = sorted(random.choices(range(len(whole) + 1), k=random.choice([1, 5, 50])))
    return [whole[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


async def a_reply(random):
    api = random.choice(list(ALL_TOOL_TURNS))
    if random.random() < 0.15:
        body = damaged(random, json.dumps(DOCUMENTS[api]).encode())
    else:
        whole = random.choice([ALL_TOOL_TURNS, SEARCHES | CLOUD_SEARCHES])[api]
        body = (with_damaged_frames if api == "converse" else damaged)(random, whole)
    options = {"api": api, "status": random.choice([200] * 19 + [400])}
    if random.random() < 0.1:
        options["limits"] = Limits(
            event_bytes=random.randint(1, 400), response_bytes=random.randint(1, 3000)
        )
    events, result = await read(body, **options)
    cut_events, cut_result = await read(cut_at_random(random, body), **options)
    assert (cut_events, comparable(cut_result)) == (events, comparable(result)), body
    if isinstance(result, Error):
        return str(result).encode() and result.kind
    assert Completion.from_json(result.to_json()) == result, body
    await sent(Request("m", send_reasoning=True).assistant(result), api=api)
    return "completion"


async def think_tags(random):
    text = "".join(random.choices(WORDS, k=random.randint(0, 12)))
    think = random.choice(["split", "open"])
    readings = []
    for pieces in ([text], cut_at_random(random, text)):
        _, done = await read(chat(*(delta(content=piece) for piece in pieces)), think=think)
        readings.append(done.parts)
    assert readings[0] == readings[1], (think, text)
    return "tags"


async def a_stored_request(random):
    try:
        request = Request.from_json(damaged(random, random.choice(STORED)))
        assert Request.from_json(request.to_json()) == request
        await sent(
            request.replace(messages=request.messages[1:], seed=None, stop=(), tools=()),
            api=random.choice(list(ALL_TOOL_TURNS)),
        )
    except Error as error:
        return error.kind
    return "opened"


async def a_wire_body(random):
    api = random.choice(list(BODIES))
    try:
        request = Request.from_wire(api, damaged(random, json.dumps(BODIES[api]).encode()))
    except Error as error:
        assert error.kind in ("invalid_data", "unsupported"), error
        return error.kind
    assert Request.from_json(request.to_json()) == request
    with suppress(Error):
        request.rewrite_text(str.upper).replace(cache=True).to_wire(random.choice(list(BODIES)))
    return "decoded"


async def a_screened_body(random):
    api = random.choice(list(BODIES))
    content = damaged(random, json.dumps(BODIES[api]).encode())
    async with http_client(FakeService("ok")) as http:
        reply = await http.post(f"http://gateway.invalid{PATHS[api]}", content=content)
    assert reply.status_code in (200, 400), content
    return "screened"


async def one_round(seed):
    generator = random.Random(seed)
    try:
        return await generator.choice(
            [a_reply, a_reply, think_tags, a_stored_request, a_wire_body, a_screened_body]
        )(generator)
    except Exception as error:
        error.add_note(f"seed {seed}")
        raise


async def main(seconds=600, seed=0):
    results, end = Counter(), time.monotonic() + seconds
    while time.monotonic() < end:
        results[str(await one_round(seed + results.total()))] += 1
    print(f"{results.total()} rounds from seed {seed}, no fault: {dict(results)}")


if __name__ == "__main__":
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # Refusals are logged.
    asyncio.run(main(*map(int, sys.argv[1:])))
