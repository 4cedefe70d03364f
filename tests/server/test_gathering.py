"""Quick tokens are gathered into fewer writes, while the upstream's connection is paused."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

import httpx

from svir import Client
from tests.support import delta, eventually, sse
from tests.support.gateway import body, gateway

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


@asynccontextmanager
async def counting_gateway(engine, tokens):
    """Yield a caller of a gateway whose upstream counts quickly, and each connection's state."""
    is_open = []

    async def count(reader, writer):
        place = len(is_open)
        is_open.append(True)
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
                writer.write(HEAD)
                for number in range(tokens):
                    writer.write(chunk(sse(delta(content=f"{number} "))))
                    await writer.drain()
                    await asyncio.sleep(0.001)
                writer.write(chunk(sse(delta("stop")) + b"data: [DONE]\n\n") + chunk(b""))
        writer.close()
        is_open[place] = False

    async with await asyncio.start_server(count, "127.0.0.1") as upstream:
        url = f"http://127.0.0.1:{upstream.sockets[0].getsockname()[1]}"
        async with (
            Client.openai(url, engine=engine) as client,
            gateway(client) as served,
            httpx.AsyncClient(
                base_url=served, headers={"authorization": "Bearer key"}, trust_env=False
            ) as http,
        ):
            yield http, is_open
        await eventually(lambda: not any(is_open))


def text_of(line):
    is_a_chunk = line.startswith("data: {")
    return json.loads(line[6:])["choices"][0]["delta"].get("content", "") if is_a_chunk else ""


async def test_gathered_tokens_all_arrive_and_the_connection_serves_the_next_call(engine):
    async with counting_gateway(engine, 60) as (http, connections):
        for _ in range(2):
            reply = await http.post("/chat/completions", json=body("chat", stream=True))
            text = "".join(map(text_of, reply.text.splitlines()))
            assert text.split() == [str(number) for number in range(60)]
        assert connections == [True]


async def test_a_caller_that_leaves_while_tokens_gather_closes_the_upstream(engine):
    async with counting_gateway(engine, 10**6) as (http, connections):
        request = body("chat", stream=True)
        async with http.stream("POST", "/chat/completions", json=request) as reply:
            async for line in reply.aiter_lines():
                if text_of(line) == "40 ":
                    break
        await eventually(lambda: connections == [False])
