"""The delay that the gateway adds to a stream's first token, and to each token.

Each token carries the time at which the upstream wrote it. The same traffic is sent straight to the
upstream and through the gateway, and the table has the difference between the two.
"""

import asyncio
import json
import random
import re
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import quantiles

import aiohttp

from benchmarks.compare import server
from benchmarks.gateway import HEADERS, SHORT, STREAM, Running
from benchmarks.server import allow_many_sockets

USUAL, QUICK = "10:10:stamped", "100:2:stamped"
BUSY_SHARE, ROUNDS = 0.6, 5
STAMP = re.compile(rb'"content":"(\d+)"')


@dataclass
class Delays:
    """In milliseconds: from a request to its first token, and from each token's write."""

    http: aiohttp.ClientSession
    url: str
    first: list[float] = field(default_factory=list)
    each: list[float] = field(default_factory=list)

    async def call(self, model: str) -> None:
        data = json.dumps(SHORT | STREAM | {"model": model})
        began, tokens = time.monotonic_ns(), []
        async with self.http.post(self.url, data=data) as reply:
            async for chunk in reply.content.iter_any():
                now = time.monotonic_ns()
                tokens += [(int(written), now) for written in STAMP.findall(chunk)]
        if len(tokens) != int(model.split(":")[0]):
            raise AssertionError("A stream did not have all its tokens.")
        self.first.append((tokens[0][1] - began) / 1e6)
        self.each += [(arrived - written) / 1e6 for written, arrived in tokens[1:]]

    async def one_at_a_time(self, model: str, calls: int) -> None:
        for _ in range(calls):
            await self.call(model)

    async def at_random(self, model: str, per_second: float, seconds: float = 2) -> None:
        """Start calls on a schedule that does not wait for the earlier ones."""
        began, due, chance = time.monotonic(), 0.0, random.Random(0)
        async with asyncio.TaskGroup() as calls:
            while (due := due + chance.expovariate(per_second)) < seconds:
                await asyncio.sleep(began + due - time.monotonic())
                calls.create_task(self.call(model))


async def share_of_a_core(gateway: Running, delays: Delays, per_second: float) -> float:
    cpu, began = gateway.cpu_seconds(), time.monotonic()
    await delays.at_random(USUAL, per_second)
    return (gateway.cpu_seconds() - cpu) / (time.monotonic() - began)


def row(title: str, direct: Delays, relayed: Delays) -> str:
    cells = []
    for without, through in ((direct.first, relayed.first), (direct.each, relayed.each)):
        before, after = (quantiles(each, n=100, method="inclusive") for each in (without, through))
        cells += [f"{after[index] - before[index]:.1f} ms" for index in (49, 98)]
    return f"| {title} | {' | '.join(cells)} |"


async def measure(upstream: str, gateway: Running) -> None:
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(headers=HEADERS, connector=connector) as http:

        def pair() -> tuple[Delays, Delays]:
            return Delays(http, f"{upstream}/chat/completions"), Delays(http, gateway.url)

        per_second = 50.0
        for _ in range(4):  # This also warms the gateway up.
            per_second *= BUSY_SHARE / await share_of_a_core(gateway, pair()[1], per_second)
        idle, busy, quick, shares = pair(), pair(), pair(), []
        for _ in range(ROUNDS):
            for delays in idle:
                await delays.one_at_a_time(USUAL, 25)
            for delays in quick:
                await delays.one_at_a_time(QUICK, 3)
            await busy[0].at_random(USUAL, per_second)
            shares.append(await share_of_a_core(gateway, busy[1], per_second))
    print("| The gateway | First token, median | 99th percentile | Each token, median | 99th |")
    print("|---" * 5 + "|")
    print(row("Idle", *idle))
    print(row(f"At {sum(shares) / ROUNDS:.0%} of a core, {per_second:.0f} calls a second", *busy))
    print(row("Idle, and gathering tokens that are 2 ms apart", *quick))


def main() -> None:
    allow_many_sockets()
    with server() as upstream, ExitStack() as stack:
        asyncio.run(measure(upstream, Running(stack, "svir", upstream)))


if __name__ == "__main__":
    main()
