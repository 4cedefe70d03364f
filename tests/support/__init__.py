"""What several test modules need."""

import asyncio
import base64
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import time
import zlib
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx
import pytest

from svir import Client, Completion, Error, Request, Text, Usage
from svir.layers import on_note
from svir.testing import FakeServer

ROOT = Path(__file__).parents[2]
REQUEST = Request("m").user("When is high tide?")
CLIENTS = {
    "chat": Client.openai,
    "messages": Client.anthropic,
    "responses": Client.openai_responses,
}
ALL_CLIENTS = CLIENTS | {"gemini": Client.gemini, "converse": Client.bedrock}


def answer(text="Noon.", *, input=10, output=5, **fields):
    usage = Usage(input=input, output=output)
    return Completion(parts=[Text(text)], **{"finish": "stop", "usage": usage} | fields)


async def eventually(condition, seconds=3):
    began = time.monotonic()
    while not condition():
        assert time.monotonic() - began < seconds, "the condition never came true"
        await asyncio.sleep(0.002)


async def turns(count=20):
    for _ in range(count):
        await asyncio.sleep(0)


@asynccontextmanager
async def served(*replies, api="chat", keep_alive=None, **options):
    async with (
        FakeServer(*replies, keep_alive=keep_alive) as server,
        ALL_CLIENTS[api](server.url, **options) as client,
    ):
        yield server, client


@contextmanager
def dropped():
    """A list that gets what each "dropped" note names."""
    notes = []
    with on_note(lambda event, fields: event == "dropped" and notes.append(fields["what"])):
        yield notes


def sse(*events):
    lines = (each if isinstance(each, str) else json.dumps(each) for each in events)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def chat(*events, finish="stop"):
    return sse(*events, delta(finish), "[DONE]")


class Pieces(httpx.AsyncByteStream):
    def __init__(self, pieces, cut=False):
        self._pieces, self._cut = pieces, cut

    async def __aiter__(self):
        for piece in self._pieces:
            yield piece
        if self._cut:
            raise httpx.RemoteProtocolError("cut")


def recordings(name):
    """The folder of others' recordings of one kind, if it is here. They are not ours to ship."""
    promised = os.environ.get("SVIR_RECORDINGS")
    path = Path(promised or ROOT.parent / "shared") / name
    assert path.exists() or not promised, f"SVIR_RECORDINGS names a folder that has no {name}."
    return path


def recorded(name):
    files = sorted(recordings(name).glob("*.jsonl"))
    assert files or not recordings(name).exists(), f"{recordings(name)} has no .jsonl file."
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


def body_of(case):
    return case["body"].encode() if "body" in case else base64.b64decode(case["body_base64"])


def mock_http(handler):
    return httpx.AsyncClient(transport=httpx.MockTransport(handler), trust_env=False)


async def read(pieces, *, api="chat", status=200, headers=None, cut=False, **options):
    """The events of a reply that arrives in exactly these pieces, and its completion or error."""
    pieces = [pieces] if isinstance(pieces, bytes) else pieces
    response = httpx.Response(status, headers=headers, stream=Pieces(pieces, cut))
    events = []
    async with (
        mock_http(lambda request: response) as http,
        ALL_CLIENTS[api]("https://mock.invalid", http=http, **options) as client,
    ):
        try:
            async with client.stream(REQUEST) as stream:
                async for event in stream:
                    events.append(event)
        except Error as error:
            return events, error
    return events[:-1], events[-1].completion.replace(timing=None)


def cut_into(body, size):
    return [body[start : start + size] for start in range(0, len(body), size)]


async def result_of(body, **options):
    """The completion or error of a reply, which must not depend on where its bytes are cut."""
    events, result = await read(body, **options)
    for size in (1, 7):
        cut_events, cut_result = await read(cut_into(body, size), **options)
        assert (cut_events, comparable(cut_result)) == (events, comparable(result))
    return result


def comparable(result):
    return (result.kind, result.retryable) if isinstance(result, Error) else result


def frames(*events):
    """Amazon's binary framing of pairs of an event's type and its payload."""
    written = b""
    for name, payload in events:
        kind = "exception" if name.endswith("Exception") else "event"
        fields = {":message-type": kind, f":{kind}-type": name}.items()
        head = b"".join(bytes([len(k), *k.encode(), 7, 0, len(v), *v.encode()]) for k, v in fields)
        body = json.dumps(payload).encode()
        frame = struct.pack(">II", len(head) + len(body) + 16, len(head))
        frame += zlib.crc32(frame).to_bytes(4) + head + body
        written += frame + zlib.crc32(frame).to_bytes(4)
    return written


_FINISHED = {
    "gemini": sse({"candidates": [{"finishReason": "STOP"}]}),
    "converse": frames(("messageStop", {"stopReason": "end_turn"})),
    "chat": chat(),
    "messages": sse({"type": "message_stop"}),
    "responses": sse({"type": "response.completed"}),
}


async def sent(request=REQUEST, url="https://mock.invalid", *, api="chat", **options):
    """The HTTP request that svir makes, caught by a mock transport. `.json` is its body."""
    seen = []

    def handler(http_request):
        seen.append(http_request)
        return httpx.Response(200, content=_FINISHED[api])

    async with mock_http(handler) as http, ALL_CLIENTS[api](url, http=http, **options) as client:
        await client.complete(request)
    seen[0].json = json.loads(seen[0].content)
    return seen[0]


async def provider_at(url, api):
    async with (
        mock_http(lambda request: httpx.Response(200, content=_FINISHED[api])) as http,
        ALL_CLIENTS[api](url, http=http) as client,
        client.stream(REQUEST) as stream,
    ):
        return stream.response.provider


def unused_port():
    """A port that nothing listens on, and that the system gives nobody else for about a minute.

    A connection that the listener's side closes first leaves the port in TIME_WAIT. A server that
    names the port can still bind it, but another test that asks for any free port does not get it.
    """
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def start(command, port, **options):
    """A server's process, once it listens on its loopback port."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, **quiet, **options)
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return process
        time.sleep(0.01)
    raise AssertionError(f"{command[0]} ended with status {process.returncode}")


def unavailable(reason):
    """Skip a test, unless CI has promised that everything it needs is here."""
    if os.environ.get("SVIR_REQUIRE_SERVERS"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(*names, install):
    folders = [os.environ.get("PATH", ""), *map(str, ROOT.glob(".servers/*/*bin"))]
    found = (shutil.which(name, path=os.pathsep.join(folders)) for name in names)
    return next(filter(None, found), None) or unavailable(f"No {names[0]}. Run: {install}")


async def start_example(name, *arguments, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SVIR_")} | variables
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = sys.executable, "-u", "-W", "error", ROOT / f"examples/{name}.py", *arguments
    return await asyncio.create_subprocess_exec(*command, env=environment, **pipes)


async def run_example(name, *arguments, typed="", **variables):
    """Its exit status, its output and its errors."""
    process = await start_example(name, *arguments, **variables)
    out, errors = await process.communicate(typed.encode())
    return process.returncode, out.decode(), errors.decode()
