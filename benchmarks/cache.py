"""What Cache, FitContext and Buffer cost, and how well FitContext keeps a prompt cache working.

Usage: python -m benchmarks.cache [CONVERSATIONS.jsonl]

Each line of the file is a Chat Completions body with `messages`. They are chained into one agent.
"""

import asyncio
import json
import random
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count, pairwise
from pathlib import Path
from statistics import median, quantiles

from benchmarks.agent_turn import agent_turn
from benchmarks.compare import server
from svir import Client, Request
from svir.layers import Buffer, Cache, FitContext
from svir.testing import FakeService

Work = Callable[[], Awaitable[object]]


async def cpu_seconds(work: Work, repeats: int = 1) -> float:
    began = time.process_time()
    for _ in range(repeats):
        await work()
    return time.process_time() - began


async def ratio(ours: Work, baseline: Work, repeats: int) -> str:
    ratios = []
    for number in range(22):
        order = random.Random(number).sample([ours, baseline], 2)
        seconds = {each: await cpu_seconds(each, repeats) for each in order}
        ratios.append(seconds[ours] / seconds[baseline])
    return "{1:.2f} ({0:.2f} to {2:.2f})".format(*quantiles(ratios[1:]))


def missing(client: Client, request: Request) -> Work:
    """Calls that no cache has seen before."""
    seeds = count()
    return lambda: client.complete(request.replace(seed=next(seeds)))


async def against_a_plain_call(url: str, engine: str) -> None:
    short, long = (Request(f"{tokens}:0").user("Why?") for tokens in (10, 2000))
    async with Client.openai(url, engine=engine) as plain:
        cached, held = plain.with_layers(Cache()), plain.with_layers(Buffer())
        cells = [
            await ratio(partial(cached.complete, short), partial(plain.complete, short), 20),
            await ratio(missing(cached, short), missing(plain, short), 20),
            await ratio(missing(cached, long), missing(plain, long), 2),
            await ratio(missing(held, long), missing(plain, long), 2),
        ]
    print(f"| {engine} | {' | '.join(cells)} |", flush=True)


def sized_work(scale: int) -> dict[str, Work]:
    async def summarize(request: Request) -> str:
        return "The tide was looked up."

    def client(*layers: Cache | FitContext | Buffer, pieces: int = 1) -> Client:
        return Client(FakeService(lambda request: ["tide "] * pieces), layers)

    turn, question = agent_turn(230 * scale), Request("m").user("Why?")
    window, texts = turn.estimate_tokens() // 2, [f"Port {n}" for n in range(200 * scale)]
    return {
        "A hit, for an agent's turn of 230 KB": partial(client(Cache()).complete, turn),
        "A hit, for 200 texts to embed": partial(client(Cache()).embed, "m", texts),
        "100 calls that share one answer": lambda: (
            shared := client(Cache(), pieces=10),
            asyncio.gather(*(shared.complete(question) for _ in range(100 * scale))),
        )[1],
        "A miss, for an answer of 200 pieces": missing(
            client(Cache(), pieces=200 * scale), question
        ),
        "Buffer, for the same": missing(client(Buffer(), pieces=200 * scale), question),
        "FitContext, halving the agent's turn": partial(client(FitContext(window)).complete, turn),
        "The same, with a remembered summary": partial(
            client(FitContext(window, summarize=summarize)).complete, turn
        ),
    }


async def growth() -> None:
    print("\n| Work | CPU time | At ten times the size |\n|---|---|---|")
    small, large = sized_work(1), sized_work(10)
    for name in small:
        pairs = [(await cpu_seconds(small[name]), await cpu_seconds(large[name])) for _ in range(8)]
        once = median(one for one, _ in pairs[1:])
        times = median(ten / one for one, ten in pairs[1:])
        print(f"| {name} | {once * 1000:.1f} ms | {times:.1f} times |", flush=True)


async def prefixes(lines: list[str]) -> None:
    print("\n| Window | Repeats the request before | Window used |\n|---|---|---|")
    parts = [Request.from_wire("chat", {"model": "m", **json.loads(line)}) for line in lines]
    messages = [message for each in parts for message in each.messages]
    for window in (8000, 16_000, 32_000):
        service = FakeService(lambda request: "OK")
        client = Client(service, [FitContext(window)])
        for place, message in enumerate(messages):
            if message.role == "assistant":
                await client.complete(parts[0].replace(messages=messages[:place]))
        repeated = sum(
            shared_prefix(*pair).estimate_tokens() for pair in pairwise(service.requests)
        )
        sizes = [each.estimate_tokens() for each in service.requests]
        full = sizes[next(n for n, pair in enumerate(pairwise(sizes), 1) if pair[1] < pair[0]) :]
        used = sum(full) / len(full) / window
        print(f"| {window:,} | {repeated / sum(sizes):.1%} | {used:.0%} |", flush=True)


def shared_prefix(before: Request, after: Request) -> Request:
    pairs = enumerate(zip(before.messages, after.messages, strict=False))
    same = next((place for place, (old, new) in pairs if old != new), len(before.messages))
    return after.replace(messages=after.messages[:same])


def main() -> None:
    print("| Engine | A hit | A miss | A miss, 2,000 tokens | Buffer, 2,000 tokens |")
    print("|---" * 5 + "|")
    with server() as url:
        for engine in ("httpx", "aiohttp"):
            asyncio.run(against_a_plain_call(url, engine))
    asyncio.run(growth())
    for path in sys.argv[1:]:
        asyncio.run(prefixes(Path(path).read_text(encoding="utf-8-sig").strip().split("\n")))


if __name__ == "__main__":
    main()
