"""Entries in Redis: each is a plain string, which Redis expires."""

import math
from functools import partial

from svir.layers._helpers import PerProcess, Threads
from svir.layers.stores.key_value import encode_key, run_in_thread
from svir.layers.stores.redis.server import RedisServer

_VERSION = 1
_THREADS = 8


class RedisEntries:
    """Has threads and connections of its own, so that a busy or failing cache delays no limit."""

    def __init__(self, server: RedisServer, prefix: str) -> None:
        self._server = server
        self._prefix = encode_key(f"{prefix}:entry:{_VERSION}:")
        self._threads = PerProcess(partial(Threads, _THREADS))

    async def get(self, key: bytes) -> bytes | None:
        return await self._send("GET", key)

    async def put(self, key: bytes, value: bytes, ttl: float | None) -> None:
        if ttl == 0:
            await self._send("DEL", key)
        else:
            expiry = () if ttl is None else ("PX", math.ceil(ttl * 1000))
            await self._send("SET", key, value, *expiry)

    def close(self) -> None:
        self._threads.get().shutdown()
        self._server.close()

    async def _send(self, command: str, key: bytes, *arguments: object) -> bytes | None:
        work = partial(self._server.command, command, self._prefix + key, *arguments)
        name = f"Redis store at {self._server.name}"
        reply: bytes | None = await run_in_thread(self._threads.get(), work, name)
        return reply
