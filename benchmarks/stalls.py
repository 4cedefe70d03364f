"""The longest pause in a quiet team's stream, while another team sends the worst legal bodies.

The gateway, its two upstreams and the callers are processes of their own, on loopback. The pause is
given in wall time, as the quiet team sees it. It is also given as the most CPU time that the
gateway used between two turns of its event loop, which depends less on the machine's other load.
"""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager

import aiohttp

from benchmarks.compare import running, server
from benchmarks.gateways import serve
from svir import Client
from svir.core.wire.serve.tally import MAX_VALUES
from svir.layers import Price, Prices, Router, SpendLimit, standard
from svir.server import Gateway
from svir.server.policy import Screening

QUIET, NOISY = "1000000:2", "1:0"  # The upstream reads a model's name as "TOKENS:GAP_MS".
USER = {"role": "user", "content": "Tide?"}
BYTES, VALUES = 31 * 2**20, MAX_VALUES - 100
CONTAINERS = MAX_VALUES // 3 - 100
REPEATS = 3


def chat(*turns: object, **fields: object) -> dict:
    return {"messages": [USER, *turns], **fields}


def calls(arguments: str, count: int = 1) -> dict:
    function = {"name": "tide", "arguments": arguments}
    made = [{"id": f"c{number}", "function": function} for number in range(count)]
    return chat({"role": "assistant", "tool_calls": made}, USER)


def worst_bodies() -> Iterator[tuple[str, str, dict]]:
    """Yield the name, the route and the body of each case. Each is just within some limit."""
    completions = "chat/completions"
    yield "An ordinary body", completions, chat()
    yield "One long text", completions, chat({"role": "user", "content": "a" * BYTES})
    yield "A text of escapes", completions, chat({"role": "user", "content": '",' * (BYTES // 3)})
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * BYTES}}
    yield "One large image", completions, chat({"role": "user", "content": [image]})
    link = {"type": "image_url", "image_url": {"url": "http://a/" + "\ufdfaa\u0301\u0316" * 3000}}
    yield "Links to normalize", completions, chat({"role": "user", "content": [link] * 4})
    turns = [USER] * 3200 + [{"role": "user", "content": "a" * 130_000}]
    yield "Turns that get no thread", completions, chat(*turns)
    yield "Too many values", completions, chat(junk=[[]] * (BYTES // 4))
    yield "Empty lists, dropped", completions, chat(junk=[[]] * CONTAINERS)
    yield "Empty lists, passed on", completions, chat(metadata={"a": [[]] * CONTAINERS})
    yield (
        "Nested lists",
        completions,
        chat(metadata={"a": [[[[[[[[[[]]]]]]]]]] * (CONTAINERS // 9)}),
    )
    yield "Unknown fields", completions, chat(**{f"f{number}": 0 for number in range(VALUES)})
    yield "Short turns", completions, chat(*[USER] * CONTAINERS)
    yield "Calls without results", completions, calls("{}", CONTAINERS // 3)
    yield "Arguments to repair", completions, calls(str({"a": [1] * 9000}), VALUES // 9200)
    tools = [{"type": "function", "name": f"t{n}"} for n in range(Screening.most_tools)]
    namespace = {"type": "namespace", "name": "sea", "description": "a" * 2**20, "tools": tools}
    yield "A namespace of tools", "responses", {"input": "Tide?", "tools": [namespace]}
    schema = {"type": "object", "properties": {f"p{n}": {} for n in range(CONTAINERS)}}
    tool = {"name": "tide", "input_schema": schema, "strict": True}
    yield "One wide schema", "messages", chat(tools=[tool])


class Watched:
    """The gateway, with a route that returns the longest stall since it was last asked."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._longest, self._watcher = gateway, 0.0, None

    async def __call__(self, scope: dict, receive: Callable, send: Callable) -> None:
        self._watcher = self._watcher or asyncio.create_task(self._watch())
        if scope.get("path") != "/v1/stall":
            await self._gateway(scope, receive, send)
            return
        longest, self._longest = self._longest, 0.0
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": str(longest).encode()})

    async def _watch(self) -> None:
        while True:
            before = time.process_time()
            await asyncio.sleep(0.001)
            self._longest = max(self._longest, time.process_time() - before)


def run_gateway(quiet: str, noisy: str) -> None:
    routes = {
        model: Client.openai(url, api_key="key", engine="aiohttp")
        for model, url in ((QUIET, quiet), (NOISY, noisy))
    }
    limit = SpendLimit(10**9, prices=Prices(dict.fromkeys(routes, Price(1, 1))))
    keys = {team: {"team": team} for team in ("quiet", "noisy")}
    serve(Watched(Gateway(Client(Router(routes), [limit, *standard()]), authenticate=keys)))


async def measure(url: str) -> None:
    gaps: list[float] = []

    async def listen(reply: aiohttp.ClientResponse) -> None:
        last = time.perf_counter()
        async for _ in reply.content.iter_any():
            gaps.append((now := time.perf_counter()) - last)
            last = now

    async def stall() -> float:
        await asyncio.sleep(0.1)
        async with http.get(f"{url}/stall") as reply:
            return float(await reply.text())

    def post(team: str, route: str, data: bytes) -> AbstractAsyncContextManager:
        return http.post(f"{url}/{route}", data=pieces(data), headers={"x-api-key": team})

    bodies = [
        (*case, json.dumps(body | {"model": NOISY}).encode()) for *case, body in worst_bodies()
    ]
    streamed = json.dumps(chat(model=QUIET, stream=True)).encode()
    print(
        "| The other team's body | Size | Status | Longest pause | In CPU time |\n"
        + "|---" * 5
        + "|"
    )
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=900)) as http,
        post("quiet", "chat/completions", streamed) as stream,
    ):
        listener = asyncio.create_task(listen(stream))
        for name, route, data in bodies:
            samples = []
            for _ in range(REPEATS):
                await stall()
                gaps.clear()
                async with post("noisy", route, data) as reply:
                    await reply.read()
                samples.append((await stall(), max(gaps)))
            cpu, wall = (sorted(each)[REPEATS // 2] * 1000 for each in zip(*samples, strict=True))
            size = f"{len(data) / 1e6:.1f} MB"
            print(
                f"| {name} | {size} | {reply.status} | {wall:.0f} ms | {cpu:.0f} ms |", flush=True
            )
        listener.cancel()


async def pieces(data: bytes) -> AsyncIterator[bytes]:
    """Send a body in pieces, so that this process goes on reading the quiet stream."""
    for start in range(0, len(data), 2**18):
        yield data[start : start + 2**18]


def main() -> None:
    with server() as quiet, server() as noisy, running("stalls", quiet, noisy) as gateway:
        ready = next(line for line in gateway.stdout if line.startswith("ready "))
        asyncio.run(measure(ready.split()[1]))


if __name__ == "__main__":
    run_gateway(*sys.argv[1:]) if sys.argv[1:] else main()
