"""The CPU time that Guard and Mask add to a call, and whether it grows in line with the input."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import replace

import httpx

from benchmarks.agent_turn import agent_turn
from svir import Client, Layer, Request, ToolResult
from svir.layers import Guard, Mask

ROUNDS = 9
LAYERS: dict[str, Callable[[], list[Layer]]] = {
    "none": list,
    "Guard": lambda: [Guard(action="redact")],
    "Mask": lambda: [Mask()],
}
WORDS = ["High", " tide", " at", " Brest", " is", " at", " 12", ":40", ",", " and", " low", "."]
QUESTION = Request("m").user("When is high tide? Write to ann@example.com.")


def chunk(finish: str | None = None, **delta: str) -> bytes:
    choice = {"delta": delta, "finish_reason": finish}
    return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()


def vendor(tokens: int, *, one_by_one: bool = False) -> httpx.AsyncClient:
    """A mock transport. With `one_by_one`, the event loop turns between tokens, as on a network."""
    chunks = [*(chunk(content=WORDS[n % len(WORDS)]) for n in range(tokens)), chunk("stop")]

    async def body() -> AsyncIterator[bytes]:
        for each in chunks:
            yield each
            if one_by_one:
                await asyncio.sleep(0)

    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=body()))
    return httpx.AsyncClient(transport=transport)


def first_turn(kilobytes: int) -> Request:
    """An agent's turn in which no two results are equal, and each has an address of its own."""
    request, messages = agent_turn(kilobytes), []
    for number, message in enumerate(request.messages):
        if isinstance(result := message.parts[0], ToolResult):
            content = f"# Ask user{number % 120}@example.com, ticket {number}.\n{result.content}"
            message = replace(message, parts=[replace(result, content=content)])
        messages.append(message)
    return request.replace(messages=messages)


async def milliseconds(client: Client, request: Request) -> float:
    began = time.process_time()
    async with client.stream(request) as stream:
        async for _ in stream:
            pass
    return (time.process_time() - began) * 1000


async def best_times(http: httpx.AsyncClient, *requests: Request) -> dict[str, list[float]]:
    """For each layer, the least CPU time of each request. A round sends them to a new layer."""
    rounds: dict[str, list[list[float]]] = {name: [] for name in LAYERS}
    async with http:
        for _ in range(ROUNDS):
            for name, make in LAYERS.items():
                async with Client.openai("http://mock", http=http, layers=make()) as client:
                    rounds[name].append([await milliseconds(client, each) for each in requests])
    return {name: [*map(min, zip(*each, strict=True))] for name, each in rounds.items()}


async def longest_stall(make: Callable[[], list[Layer]], request: Request) -> float:
    """The most CPU time, in milliseconds, that passes between two turns of the event loop."""
    async with (
        vendor(10) as http,
        Client.openai("http://mock", http=http, layers=make()) as client,
    ):
        call, longest = asyncio.create_task(client.complete(request)), 0.0
        while not call.done():
            began = time.process_time()
            await asyncio.sleep(0.001)
            longest = max(longest, time.process_time() - began)
        await call
    return longest * 1000


async def main() -> None:
    for kilobytes in 230, 2300:
        first = first_turn(kilobytes)
        times = await best_times(vendor(10), first, first.assistant("Done.").user("And the tests?"))
        base = times.pop("none")
        for name, (once, again) in times.items():
            added = f"{once - base[0]:.1f} ms to the first turn, {again - base[1]:.1f} to the next"
            print(f"{kilobytes:,} KB request: {name} adds {added}")
    for tokens in 2000, 20_000:
        for one_by_one in False, True:
            times = await best_times(vendor(tokens, one_by_one=one_by_one), QUESTION)
            [plain] = times.pop("none")
            ratios = ", ".join(f"{name} {each / plain:.2f}x" for name, [each] in times.items())
            pace = "one by one" if one_by_one else "at once"
            print(f"{tokens:,} tokens, {pace}: {plain:.1f} ms with no layer, {ratios}")
    large = QUESTION.user("".join(WORDS) * 220_000 + " ann@example.com")
    for name, make in LAYERS.items():
        print(
            f"10 MB of text, {name}: the longest stall is {await longest_stall(make, large):.0f} ms"
        )


if __name__ == "__main__":
    asyncio.run(main())
