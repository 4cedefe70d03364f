"""Processes in which a loop or a thread is hard to come by."""

import asyncio
import sys

import pytest

from svir.testing import FakeServer

PRELUDE = """
import asyncio, os, sys, threading, svir, svir.layers
from svir import Client, Request
url, engine = sys.argv[1].replace("127.0.0.1", "localhost"), sys.argv[2]
"""

NO_DESCRIPTORS = """
import resource
client = Client.openai(url, engine=engine).blocking()
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
for _ in ("the loop", "a connection"):
    held = []
    try:
        while True:
            held.append(os.dup(0))
    except OSError:
        try:
            client.complete(Request("m"))
        except svir.TransportError as error:
            print(error.sent, svir.layers.server_failed(error))
    for each in held:
        os.close(each)
    next(stream := client.stream(Request("m")))
    stream.close()
    print("ok")
"""

GEVENT = """
import gevent
def ask():
    with Client.openai(url, engine=engine).blocking() as client:
        return client.complete(Request("m")).text
first = Client.openai(url, engine=engine).blocking()
print(first.complete(Request("m")).text, *(g.get() for g in [gevent.spawn(ask) for _ in "ab"]))
first.close()
"""

AFTER_THE_MAIN_THREAD = """
def tide() -> str:
    return "noon"
async def ask():
    async with Client.openai(url, engine=engine) as client:
        print((await client.complete(Request("m").user(svir.TextFile.from_bytes(b"a", "a")))).text)
    [result] = await svir.Tools(tide).run([svir.ToolCall(id="c", name="tide", arguments="")])
    print(result.content)
def later():
    threading.main_thread().join()
    with Client.openai(url, engine=engine).blocking() as client:
        print(client.complete(Request("m")).text)
    asyncio.run(ask())
threading.Thread(target=later).start()
"""


@pytest.mark.parametrize(
    ("code", "reply", "printed"),
    [
        (PRELUDE + NO_DESCRIPTORS, ["ok", float("inf")], "False False ok False False ok"),
        ("import gevent.monkey; gevent.monkey.patch_all()" + PRELUDE + GEVENT, "ok", "ok ok ok"),
        (PRELUDE + AFTER_THE_MAIN_THREAD, "ok", "ok ok noon"),
    ],
    ids=["no descriptors", "gevent", "after the main thread"],
)
async def test_a_call_ends_and_the_next_works(code, reply, printed, engine):
    async with FakeServer(lambda request: reply) as server:
        command = sys.executable, "-c", code, server.url, engine
        process = await asyncio.create_subprocess_exec(*command, stdin=-1, stdout=-1, stderr=-1)
        try:
            out, errors = await asyncio.wait_for(process.communicate(), 40)
        except TimeoutError:
            process.kill()
            raise
    assert out.decode().split() == printed.split(), errors.decode()
