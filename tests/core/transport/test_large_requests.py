"""A large request is encoded in a thread, so that other calls go on."""

import threading

import pytest

from svir import Message, Request, Tool
from tests.support import sent


class WatchedTool(Tool):
    """Records the threads in which its `strict` is read, which only an encoder does."""

    def __getattribute__(self, name):
        if name == "strict":
            THREADS.add(threading.current_thread())
        return super().__getattribute__(name)


THREADS = set()
WIDE = {"type": "object", "properties": {f"p{number}": {} for number in range(30_000)}}


@pytest.mark.parametrize(
    ("settings", "schema", "is_on_the_loop"),
    [
        ({"messages": [Message.user("Tide?")] * 100}, {}, True),
        ({"messages": [Message.user("Tide?")] * 5000}, {}, False),
        ({"messages": [Message.user(*["Tide?"] * 5000)]}, {}, False),
        ({"system": "a" * 5_000_000}, {}, False),
        ({}, WIDE, False),
    ],
)
async def test_only_a_large_request_leaves_the_loop(settings, schema, is_on_the_loop):
    request = Request("m", tools=[WatchedTool("tide", schema=schema)], **settings)
    THREADS.clear()
    await sent(request)
    assert THREADS and (threading.current_thread() in THREADS) == is_on_the_loop
