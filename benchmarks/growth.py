"""Whether time and memory grow in line with the input, and whether idle tenants are forgotten."""

import argparse
import asyncio
import gc
import json
import sys
import time
import timeit
import tracemalloc
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import httpx

from benchmarks import grown_bodies
from benchmarks.agent_turn import agent_turn
from svir import Client, Completion, EventStream, Request, Usage
from svir.layers import AdaptiveLimit, ConcurrencyLimit, RateLimit

END = b'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\n'
TENANTS = 1_000_000


def chunk(**delta: object) -> bytes:
    return f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n".encode()


def event(kind: str, **fields: object) -> bytes:
    return f"data: {json.dumps({'type': kind, 'index': 0, **fields})}\n\n".encode()


async def complete(
    request: Request, pieces: list[bytes], connect: Callable = Client.openai
) -> None:
    async def body() -> AsyncIterator[bytes]:
        for piece in [*pieces, END]:
            yield piece

    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=body()))
    async with (
        httpx.AsyncClient(transport=transport) as http,
        connect("http://mock", http=http) as client,
    ):
        await client.complete(request)


async def an_answer(size: int) -> None:
    await complete(Request("m"), [chunk(content="tide ")] * size)


async def one_long_event(size: int) -> None:
    line = chunk(content="tide " * 10 * size)
    await complete(Request("m"), [line[at : at + 1000] for at in range(0, len(line), 1000)])


async def arguments(size: int) -> None:
    call = {"index": 0, "id": "c", "function": {"name": "t", "arguments": "tide "}}
    await complete(Request("m"), [chunk(tool_calls=[call])] * size)


async def a_signature_in_pieces(size: int) -> None:
    piece = event("content_block_delta", delta={"signature": "tide" * 25})
    await complete(
        Request("m").user("Tide?"), [*[piece] * size, event("message_stop")], Client.anthropic
    )


async def a_history(size: int) -> None:
    request = Request("m")
    for _ in range(size // 40):
        request = request.user("tide " * 40).assistant("moon " * 200)
    await complete(Request.from_json(request.to_json()), [])


async def cost(work: Callable[[int], Awaitable[None]], size: int) -> tuple[float, int]:
    times = []
    for _ in range(5):
        began = time.process_time()
        await work(size)
        times.append(time.process_time() - began)
    tracemalloc.start()
    await work(size)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak


def wire_bodies() -> None:
    print("\n| An agent's turn | Size | from_wire | to_wire |\n|---|---|---|---|")
    for api in ("chat", "messages", "responses"):
        for kilobytes in (230, 2300):
            body = json.dumps(agent_turn(kilobytes).to_wire(api)).encode()
            decode = partial(Request.from_wire, api, body)
            works = decode, partial(decode().to_wire, api)
            times = (
                f"{min(timeit.repeat(work, number=1, repeat=9)) * 1000:.1f} ms" for work in works
            )
            print(f"| {api} | {len(body) // 1000:,} KB | {' | '.join(times)} |")


class Instant:
    async def call(self, request: Request) -> EventStream:
        return EventStream.of(Completion(parts=[], finish="stop", usage=Usage(input=1, output=1)))


async def idle_tenants() -> None:
    def key(request: Request) -> str:
        return request.model

    layers = [RateLimit(requests=9, tokens=99, per=1, key=key), ConcurrencyLimit(1, key=key)]
    client, blocks = Client(Instant(), [*layers, AdaptiveLimit(key=key)]), []
    for tenant in range(TENANTS + 1):
        await client.complete(Request(str(tenant)))
        if tenant in (0, TENANTS):
            await asyncio.sleep(75)
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    print(f"\nMemory blocks in use: {blocks[0]:,} before {TENANTS:,} tenants, {blocks[1]:,} after.")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="chooses what grows in each body")
    parser.add_argument("--cases", type=int, help="the most bodies to grow")
    parser.add_argument("--only-bodies", action="store_true", help="skip the other measurements")
    options = parser.parse_args()
    is_linear = await grown_bodies.report(options.seed, options.cases)
    if not options.only_bodies:
        await other_inputs()
    sys.exit(not is_linear)


async def other_inputs() -> None:
    print("\n| Input | Time, at 10 times the size | Memory |\n|---|---|---|")
    for work in (an_answer, one_long_event, arguments, a_signature_in_pieces, a_history):
        (time_1, memory_1), (time_10, memory_10) = await cost(work, 4000), await cost(work, 40_000)
        name = work.__name__.replace("_", " ")
        print(
            f"| {name} | {time_10 / time_1:.1f} times | {memory_10 / memory_1:.1f} times |",
            flush=True,
        )
    wire_bodies()
    await idle_tenants()


if __name__ == "__main__":
    asyncio.run(main())
