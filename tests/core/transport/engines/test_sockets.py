import asyncio
import gzip
import math
import os
import zlib

import pytest

import svir
from svir import Client, Progress, Reasoning, Text, ToolCallDelta
from svir.layers import Retry, standard
from svir.testing import FakeServer, Reply
from tests.support import REQUEST, answer, chat, delta, eventually, served, sse, turns, unused_port


async def failure_of(*replies, **options):
    async with served(*replies, **options) as (_, client):
        with pytest.raises(svir.Error) as caught:
            await client.complete(REQUEST)
    return caught.value


async def test_an_answer_streams_with_its_response_usage_and_timing(engine, api):
    reply = Reply(0.05, "No", 0.1, "on.", answer(), headers={"X-Request-Id": "r1"})
    async with served(reply, engine=engine, api=api) as (server, client):
        stream = await client.stream(REQUEST)
        *events, last = [event async for event in stream]
    done, response = last.completion, stream.response
    assert events == [Text("No"), Text("on.")]
    assert (done.text, done.finish, done.usage) == ("Noon.", "stop", answer().usage)
    assert 0.02 < done.timing.first_token < done.timing.last_token
    assert (response.status, response.request_id, response.headers["X-REQUEST-ID"]) == (
        200,
        "r1",
        "r1",
    )
    assert response.endpoint == server.url + server.requests[0].path
    assert response.provider == ("anthropic" if api == "messages" else "openai")


@pytest.mark.parametrize(
    "first", [Text("a"), Progress("search"), ToolCallDelta(index=0, id="c", name="t")]
)
async def test_the_call_returns_at_the_first_event_and_not_before(first, api):
    async with served([0.1, first, math.inf], keep_alive=0.01, api=api) as (_, client):
        call = asyncio.create_task(client.call(REQUEST))
        await asyncio.sleep(0.05)
        assert not call.done()
        assert await anext(await call) == first


async def test_finished_answers_and_refusals_reuse_one_connection(engine, api):
    async with served("a", 429, "b", "c", engine=engine, api=api) as (server, client):
        for _ in range(3):
            await client.with_layers(Retry(backoff=0)).complete(REQUEST)
        assert server.connections == 1


async def test_concurrent_streams_are_not_queued_behind_a_pool(engine):
    async with served(lambda request: ["a", math.inf], engine=engine) as (server, client):
        streams = await asyncio.gather(*(client.stream(REQUEST) for _ in range(150)))
        assert server.open_connections == len(streams)


async def test_an_idle_connection_is_closed_before_a_server_would_close_it():
    async with served("a") as (server, client):
        await client.complete(REQUEST)
        await eventually(lambda: server.open_connections == 0, 4.9)


async def by_break(client):
    async for _ in await client.stream(REQUEST):
        break


async def by_aclose(client):
    stream = await client.stream(REQUEST)
    await stream.aclose()
    return stream


async def by_leaving_the_block(client):
    async with client.stream(REQUEST) as stream:
        return stream


async def by_cancelling(client):
    stream = await client.stream(REQUEST)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(stream.completion(), 0.01)
    return stream


async def by_abort(client):
    stream = await client.stream(REQUEST)
    stream.abort(svir.RejectedError())
    return stream


@pytest.mark.parametrize(
    "end", [by_break, by_aclose, by_leaving_the_block, by_cancelling, by_abort]
)
async def test_giving_up_closes_the_connection_at_once(end, engine, no_collector):
    replies = svir.ServerError(retry_after=0), ["a", math.inf]
    async with served(*replies, engine=engine, layers=standard()) as (server, client):
        held = await end(client)
        await eventually(lambda: server.open_connections == 0, 0.5)
        assert len(server.requests) == 2, held


async def test_a_cancellation_at_any_await_leaves_no_socket_or_task(engine, no_collector):
    async with FakeServer(lambda request: ["a", "b"]) as server:
        tasks, files = asyncio.all_tasks(), len(os.listdir("/dev/fd"))
        for count in range(1000):
            async with Client.openai(server.url, engine=engine) as client:
                call = asyncio.create_task(client.complete(REQUEST))
                await turns(count)
                cancelled = call.cancel()
                await asyncio.wait([call])
            await eventually(lambda: asyncio.all_tasks() == tasks)
            await eventually(lambda: len(os.listdir("/dev/fd")) <= files)
            if not cancelled:
                break
            assert call.cancelled()
        assert call.result().text == "ab"


async def test_a_body_held_open_after_the_answer_does_not_hold_the_caller(engine):
    async with served([chat(delta(content="a")), math.inf], engine=engine) as (server, client):
        assert (await asyncio.wait_for(client.complete(REQUEST), 1)).text == "a"
        await eventually(lambda: server.open_connections == 0)


async def test_a_slow_reader_slows_the_server_down(engine):
    flood = [sse(delta(content="x" * 2**16))] * 1000
    async with served([*flood, chat()], engine=engine, idle_timeout=0.2) as (server, client):
        stream = await client.stream(REQUEST)
        await asyncio.sleep(0.4)
        await server.__aexit__()
        received = 0
        with pytest.raises(svir.TruncatedStreamError):
            async for _ in stream:
                received += 1
        assert received < len(flood) / 2


async def test_a_late_reader_gets_all_that_came_before_the_cut(engine):
    pieces = [sse(delta(content="x" * 1000))] * 60
    async with served([*pieces, svir.TransportError()], engine=engine) as (server, client):
        stream, received = await client.stream(REQUEST), []
        await eventually(lambda: server.open_connections == 0)
        await turns()
        with pytest.raises(svir.TruncatedStreamError):
            async for event in stream:
                received.append(event)
    assert len(received) == len(pieces)


async def test_a_dead_server_is_a_transport_error_and_nothing_was_sent(engine):
    async with Client.openai(f"http://127.0.0.1:{unused_port()}", engine=engine) as client:
        with pytest.raises(svir.TransportError, match=r"Refused.*server is running") as caught:
            await client.complete(REQUEST)
    assert caught.value.retryable and not caught.value.sent
    assert caught.value.endpoint.startswith("http://127.0.0.1")


@pytest.mark.parametrize(
    ("reply", "kind", "started"),
    [
        (svir.TransportError(), "transport", False),
        ([svir.TruncatedStreamError()], "truncated_stream", False),
        (["a", svir.TruncatedStreamError()], "truncated_stream", True),
        ([sse(delta("stop", content="a")), svir.TransportError()], "truncated_stream", True),
        (["a", svir.ServerError()], "server", True),
        (b"<!doctype html>", "protocol", False),
        (Reply(status=307, headers={"location": "/elsewhere"}), "protocol", False),
        (Reply(b'{"err', svir.TransportError(), status=429), "rate_limited", False),
        (Reply(b"x", headers={"content-encoding": "br"}), "unsupported", False),
        (Reply(b"not gzip", headers={"content-encoding": "gzip"}), "protocol", False),
    ],
)
async def test_a_broken_reply_is_an_error_of_its_kind(reply, kind, started, engine):
    error = await failure_of(reply, engine=engine)
    assert (error.kind, error.started, error.sent) == (kind, started, True)


@pytest.mark.parametrize(
    "garbage", [b"SSH-2.0-OpenSSH\r\n\r\n", b"HTTP/1.1 200 OK\r\nbroken\r\n\r\n"]
)
async def test_a_server_that_does_not_speak_http_is_a_transport_error(garbage, engine):
    def respond(reader, writer):
        writer.write(garbage)
        writer.close()

    async with await asyncio.start_server(respond, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with Client.openai(url, engine=engine) as client:
            with pytest.raises(svir.TransportError):
                await client.complete(REQUEST)


async def test_damaged_chunking_in_mid_answer_is_a_truncated_stream(engine):
    first = sse(delta(content="a"))

    async def respond(reader, writer):
        await reader.readuntil(b"}")
        writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        writer.write(b"%x\r\n%b\r\n" % (len(first), first))
        await asyncio.sleep(0.05)
        writer.write(b"not a size\r\n")
        await reader.read()
        writer.close()

    async with await asyncio.start_server(respond, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with Client.openai(url, engine=engine, idle_timeout=2) as client:
            with pytest.raises(svir.TruncatedStreamError):
                await client.complete(REQUEST)
        await turns()


@pytest.mark.parametrize("steps", [[math.inf], [Reasoning("a", source="think"), math.inf]])
async def test_a_server_that_sends_no_byte_trips_the_idle_timeout(steps, engine):
    error = await failure_of(steps, engine=engine, idle_timeout=0.1)
    assert (error.kind, error.deadline, error.provider) == ("timeout", "idle", "openai")


async def test_keep_alives_do_count_against_the_idle_timeout(engine):
    async with served([0.6, "a"], keep_alive=0.02, engine=engine, idle_timeout=0.3) as (_, client):
        assert (await client.complete(REQUEST)).text == "a"


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("gzip", lambda body: gzip.compress(body[:99]) + gzip.compress(body[99:])),
    ],
)
async def test_a_compressed_response_is_read(encoding, compress, engine):
    body = compress(chat(delta(content="x" * 200_000)))
    reply = Reply(body[:20], body[20:], headers={"content-encoding": encoding})
    async with served(reply, engine=engine) as (_, client):
        assert (await client.complete(REQUEST)).text == "x" * 200_000


async def test_a_compressed_response_that_is_cut_short_is_truncated(engine):
    body = gzip.compress(sse(delta("stop", content="a")))[:-8]
    error = await failure_of(Reply(body, headers={"content-encoding": "gzip"}), engine=engine)
    assert error.kind == "truncated_stream"


@pytest.mark.parametrize(("hint", "status"), [("true", 400), ("false", 503)])
async def test_the_server_may_say_whether_to_retry(hint, status, engine):
    reply = Reply(status=status, headers={"x-should-retry": hint, "request-id": "r"})
    error = await failure_of(reply, engine=engine)
    assert (error.retryable, error.request_id) == (hint == "true", "r")


async def test_the_usage_reported_before_a_break_reaches_on_end(engine):
    running = delta(content="a") | {"usage": {"prompt_tokens": 9, "completion_tokens": 1}}
    async with served([sse(running), math.inf], engine=engine) as (_, client):
        stream = await client.stream(REQUEST)
        stream.on_end((outcomes := []).append)
    assert outcomes[0].usage == svir.Usage(input=9, output=1)
