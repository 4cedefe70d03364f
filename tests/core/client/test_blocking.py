import asyncio
import contextvars
import math
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import svir
from svir import Client, ClosedError, Request, ServerError, Text
from svir.testing import FakeServer, FakeService
from tests.support import REQUEST, eventually, served


def echo(request):
    return request.body["model"]


def loop_threads():
    return [thread for thread in threading.enumerate() if thread.name == "svir"]


def test_it_has_the_same_calls_and_one_thread_from_first_use_until_it_is_closed():
    with Client(FakeService(["a", "b"], "c", ServerError())).blocking() as client:
        assert loop_threads() == []
        with client.stream(REQUEST) as stream:
            assert list(stream)[:2] == [Text("a"), Text("b")]
            assert stream.completion().text == "ab"
        assert client.with_layers().complete(REQUEST).text == "c"
        with pytest.raises(ServerError):
            client.complete(REQUEST)
        assert len(loop_threads()) == 1
    assert loop_threads() == []
    with pytest.raises(ClosedError):
        client.complete(REQUEST)
    assert loop_threads() == []


async def test_it_works_inside_a_running_loop_with_the_callers_context():
    tenant, seen = contextvars.ContextVar("tenant"), []

    @svir.layer
    async def look(request, inner):
        seen.append(tenant.get())
        return await inner.call(request)

    with Client(FakeService("a", "b"), layers=[look]).blocking() as client:
        for name in ("acme", "zeta"):
            tenant.set(name)
            client.complete(REQUEST)
    assert seen == ["acme", "zeta"]


async def test_many_threads_share_it(engine):
    def ask_from_threads(client):
        with ThreadPoolExecutor(16) as threads:
            answers = threads.map(lambda n: client.complete(Request(f"m{n}")).text, range(64))
        return list(answers), [model.id for model in client.models()]

    async with served(echo, engine=engine) as (server, client):
        answers = await asyncio.to_thread(ask_from_threads, client.blocking())
        assert answers == ([f"m{n}" for n in range(64)], ["fake"])
        await client.aclose()
        await eventually(lambda: server.open_connections == 0)
    assert loop_threads() == []


async def test_a_break_closes_the_connection(engine, no_collector):
    def read_one(client):
        for _ in client.stream(REQUEST):
            break

    async with served(["a", math.inf], engine=engine) as (server, client):
        await asyncio.to_thread(read_one, client.blocking())
        await eventually(lambda: server.open_connections == 0)


async def python(code, *arguments):
    command = sys.executable, "-Wignore:This process", "-c", code, *arguments
    return await asyncio.create_subprocess_exec(*command, stdin=-1, stdout=-1, stderr=-1)


FORK = """
import os, sys, svir
client = svir.Client.openai(sys.argv[1], engine=sys.argv[2]).blocking()
ask = lambda name: print(client.complete(svir.Request(name)).text, flush=True)
ask("before")
if os.fork() == 0:
    ask("child")
    client.close()
    sys.exit()
os.wait()
ask("after")
"""


async def test_it_works_after_a_fork_and_leaves_the_parents_connection_alone(engine):
    async with FakeServer(echo) as server:
        out, errors = await (await python(FORK, server.url, engine)).communicate()
        assert (out.split(), errors) == ([b"before", b"child", b"after"], b"")
        assert server.connections == 2


INTERRUPTED = """
import signal, sys, svir
signal.signal(signal.SIGINT, signal.default_int_handler)
client = svir.Client.openai(sys.argv[1]).blocking()
try:
    list(client.stream(svir.Request("m")))
except KeyboardInterrupt:
    input()
    print(client.complete(svir.Request("m")).text)
"""


@pytest.mark.parametrize("stall", [[math.inf], ["a", math.inf]], ids=["before", "after"])
async def test_ctrl_c_cancels_the_call_and_the_client_goes_on(stall):
    async with FakeServer(stall, "again") as server:
        process = await python(INTERRUPTED, server.url)
        await eventually(lambda: server.requests, 30)
        await asyncio.sleep(0.1)
        process.send_signal(signal.SIGINT)
        await eventually(lambda: server.open_connections == 0)
        assert await process.communicate(b"\n") == (b"again\n", b"")


FORK_IN_MID_ANSWER = """
import os, signal, sys, svir
from svir.layers import ConcurrencyLimit
client = svir.Client.openai(sys.argv[1], layers=[ConcurrencyLimit(1)]).blocking()
stream = client.stream(svir.Request("m"))
if os.fork() == 0:
    signal.alarm(20)
    try:
        next(stream)
    except svir.ClosedError:
        stream.close()
        print(client.complete(svir.Request("m")).text, flush=True)
    os._exit(0)
os.wait()
print(stream.completion().text)
"""


async def test_a_child_does_not_wait_for_its_parents_stream():
    async with FakeServer(["par", 0.1, "ent"], "child") as server:
        out, errors = await (await python(FORK_IN_MID_ANSWER, server.url)).communicate()
    assert (out.split(), errors) == ([b"child", b"parent"], b"")


def test_threads_may_each_open_and_close_a_blocking_client():
    client, interval = Client(FakeService(lambda request: "ok")), sys.getswitchinterval()

    def ask(_):
        with client.blocking() as blocking:
            return blocking.complete(REQUEST).text

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(3) as threads:
            assert set(threads.map(ask, range(300))) == {"ok"}
    finally:
        sys.setswitchinterval(interval)
    assert loop_threads() == []
