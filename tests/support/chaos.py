"""Calls over real sockets, through every layer, while servers, layers and callers misbehave.

Run it with `scripts/chaos [calls] [seed]`. The test suite runs 2,000 calls.
"""

import asyncio
import gc
import json
import math
import os
import random
import re
import socket
import struct
import sys
from collections import Counter
from contextlib import AsyncExitStack

import svir
from svir import Client, Request, Text
from svir.layers import Balance, ConcurrencyLimit, FairQueue, Router, Timeout
from svir.testing import FakeServer, FakeService, Reply
from tests.support import CLIENTS, eventually, read
from tests.support.careless import HABITS, Careless, rejects_after_a_look
from tests.support.gateway import PATHS, body, gateway
from tests.support.gemini_sdk import path_of
from tests.support.stack import full_stack
from tests.support.telemetry import Telemetry

CALLERS, SLOTS, STALL = 24, 16, 0.25


def words_of(request):
    return [f"{request}.{n} " for n in range(random.Random(request).randint(1, 8))]


class Resetting(FakeServer):
    """Half of this server's cuts are resets."""

    def _opened(self, connection):
        super()._opened(connection)
        if self.connections % 2:
            own = connection.transport.get_extra_info("socket")
            own.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


class Chaos:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.results = Counter()
        self.started = set()
        self.faults = []
        self.door = None  # The gateway's host and port.

    def reply(self, request):
        words, chance = words_of(re.search(r"call\d+", str(request.body))[0]), self.random.random()
        if chance < 0.75:
            return [step for word in words for step in (word, self.random.choice([0, 0, 0.001]))]
        if chance < 0.83:
            garbage = Reply(self.random.randbytes(40))
            return self.random.choice(
                [400, 401, 429, 500, 503, svir.TransportError(), b"<html>", garbage]
            )
        if chance < 0.85:
            return [self.random.choice([0, 0.01]), b"data: {garbage\n\n"]
        trouble = self.random.choice([math.inf, svir.ServerError(), *[svir.TransportError()] * 4])
        return [
            *words[: self.random.randint(0, len(words))],
            self.random.choice([0, 0.002]),
            trouble,
        ]

    async def watch(self, request, inner):
        """The innermost layer of every server's client: it sees each request that goes out."""
        if request.system in self.started:
            self.faults.append(f"{request.system} was repeated after it had started")
        return await inner.call(request)

    async def careless(self, request, inner, kept):
        habit = rejects_after_a_look if self.random.random() < 0.02 else self.random.choice(HABITS)
        return await habit(request, inner, kept)

    async def read(self, client, name, manner):
        if self.door and self.random.random() < 0.3:
            return await self.read_through_the_gateway(name, manner)
        text = ""
        stream = await client.stream(Request("m", system=name))
        self.started.add(name)
        async for event in stream:
            text += event.text if isinstance(event, Text) else ""
            assert "".join(words_of(name)).startswith(text), (name, text)
            if manner == "drop":
                return "dropped"
            if manner == "close":
                return await stream.aclose() or "closed"
            if manner == "slow":
                await asyncio.sleep(0.005)
        assert (await stream.completion()).text == text == "".join(words_of(name))
        return "exact"

    async def read_through_the_gateway(self, name, manner):
        """On a bare socket, which can stall in mid-request and vanish without a word."""
        api, streams = self.random.choice([*PATHS, "gemini"]), self.random.random() < 0.7
        if api == "gemini":
            path, key = path_of(streams), "x-goog-api-key"
            sent = json.dumps({"systemInstruction": {"parts": [{"text": name}]}, "contents": []})
        else:
            path, key = PATHS[api], "x-api-key"
            sent = json.dumps(body(api, [{"role": "system", "content": name}], stream=streams))
        head = f"POST {path} HTTP/1.0\r\n{key}: key\r\ncontent-length: {len(sent)}\r\n\r\n"
        reader, writer = await asyncio.open_connection(*self.door)
        try:
            writer.write((head + sent).encode()[: -9 if manner == "close" else None])
            if manner in ("drop", "close"):
                await asyncio.sleep(self.random.random() * 0.02)
                return "left the gateway"
            await asyncio.sleep(0.05 if manner == "slow" else 0)
            status, _, reply = (await reader.read()).partition(b"\r\n\r\n")
        finally:
            writer.transport.abort()
        assert b" 500 " not in status and b"127.0.0.1" not in reply, reply
        _, result = await read(reply, api=api, status=int(status.split()[1]))
        if isinstance(result, svir.Error):
            return "an error from the gateway"
        assert result.text == "".join(words_of(name))
        return "exact"

    async def call(self, client, name):
        manner = self.random.choice(["read"] * 6 + ["slow", "drop", "close", "cancel"])
        task = asyncio.create_task(self.read(client, name, manner))
        if manner == "cancel":
            await asyncio.sleep(self.random.random() * 0.08)
            while task.cancel():  # noqa: ASYNC110 (again and again, as anyio does)
                await asyncio.sleep(0)
        await asyncio.wait([task])
        self.started.discard(name)
        if task.cancelled():
            assert manner == "cancel"
            return "cancelled"
        return (
            task.exception().kind.value
            if isinstance(task.exception(), svir.Error)
            else task.result()
        )


def objects_in_memory():
    gc.collect()
    return sys.getallocatedblocks()


async def run(calls, seed, engine):
    """The cycle collector runs only between batches, once every call is seen to have ended."""
    gc.disable()
    try:
        return await run_batches(calls, seed, engine)
    finally:
        gc.enable()


async def run_batches(calls, seed, engine):
    chaos, telemetry, loop = Chaos(seed), Telemetry(), asyncio.get_running_loop()
    loop.set_exception_handler(lambda _, report: chaos.faults.append(report))
    tasks, files, memory = asyncio.all_tasks(), len(os.listdir("/dev/fd")), []

    async with Resetting(chaos.reply, keep_alive=0.05) as server, AsyncExitStack() as serving:
        watch = svir.layer(chaos.watch)
        *members, spare = [
            make(server.url, engine=engine, layers=[watch]) for make in CLIENTS.values()
        ]
        layers = full_stack(
            [spare.with_layers(Timeout(silence=STALL))] * 2,
            slots=SLOTS,
            stall=STALL,
            hedge=0.05,
            failures=5,
            cooldown=0.02,
        )
        fair = FairQueue(SLOTS, key=lambda request: request.system[-1], queue=SLOTS)
        layers.insert(1, fair)
        careless = [Careless(chaos.careless) for _ in range(2)]
        fleet = Router({"m": Balance(members, key=lambda request: request.system[-1])})
        client = Client(fleet, [careless[0], *telemetry.layers, careless[1], *layers])

        door = await serving.enter_async_context(gateway(client, keep_alive=0.05))
        chaos.door, idle = door.removeprefix("http://").split(":"), asyncio.all_tasks()

        async def caller(names):
            for name in names:
                chaos.results.update([await chaos.call(client, f"call{name}")])

        for batch in range(0, calls, 500):
            names = iter(range(batch, min(batch + 500, calls)))
            await asyncio.gather(*(caller(names) for _ in range(CALLERS)))
            await eventually(lambda: telemetry.open_spans == 0)
            await every_slot_is_free(layers)
            assert fair.snapshot()["running"] == fair.snapshot()["waiting"] == 0
            await eventually(lambda: len(asyncio.all_tasks() - idle) <= 2 * server.open_connections)
            assert len(telemetry.spans) == sum("outcome" in line for line in telemetry.lines)
            for record in (telemetry.spans, telemetry.lines, server.requests):
                record.clear()
            memory.append(objects_in_memory())

        await serving.aclose()
        for each in (client, spare, *members):
            await each.aclose()
        await eventually(lambda: server.open_connections == 0)

    await eventually(lambda: asyncio.all_tasks() == tasks)
    await eventually(lambda: len(os.listdir("/dev/fd")) <= files)
    assert chaos.faults == [], chaos.faults
    assert chaos.results.total() == calls
    settled = memory[len(memory) // 4 :]
    assert settled[-1] < settled[0] + 20_000, memory
    return chaos.results, settled


async def every_slot_is_free(layers):
    for limit, slots in zip(
        [e for e in layers if isinstance(e, ConcurrencyLimit)], (SLOTS, 2 * SLOTS), strict=True
    ):
        async with Client(FakeService(lambda request: ["a", math.inf]), [limit]) as client:
            await asyncio.wait_for(
                asyncio.gather(*(client.stream(Request("m")) for _ in range(slots))), 5
            )


def main(calls=100_000, seed=0):
    for engine in ("httpx", "aiohttp"):
        results, memory = asyncio.run(run(calls, seed, engine))
        print(f"{engine}: {calls} calls, nothing left behind. {dict(results.most_common())}")
        print(f"  memory blocks: {memory[0]} after a quarter of the calls, {memory[-1]} at the end")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
