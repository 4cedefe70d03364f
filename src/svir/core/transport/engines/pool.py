"""Connections for httpx, kept last in, first out.

httpcore's own pool looks at every connection for every request, so its cost grows with the square
of the open streams, and it loses slots when requests are cancelled. Here each connection is a pool
of one, and this list decides which is used.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable

import httpx

from svir.core.transport.engines.interface import KEEP_ALIVE_SECONDS, abort
from svir.core.transport.engines.sockets import Backend


class Connection:
    def __init__(self, transport: httpx.AsyncHTTPTransport) -> None:
        self.transport = transport
        self.idle_until = 0.0  # Zero until it has been used.
        # httpx has no argument for this, though each of httpcore's pools has.
        transport._pool._network_backend = self._backend = Backend()

    @property
    def socket_transport(self) -> asyncio.Transport | None:
        return self._backend.socket.transport if self._backend.socket else None

    @property
    def is_reusable(self) -> bool:
        """Whether it can take another request.

        A connection cannot if the server replied before it had read the whole request.
        """
        socket = self._backend.socket
        return socket is None or not socket.transport.get_write_buffer_size()

    async def aclose(self) -> None:
        if self._backend.socket is not None:
            abort(self._backend.socket.transport)
        await self.transport.aclose()
        await asyncio.sleep(0)  # asyncio closes the descriptor on the next turn.


class Pool:
    def __init__(self, make_transport: Callable[[], httpx.AsyncHTTPTransport]) -> None:
        self._make_transport = make_transport
        self._idle: deque[Connection] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._closed = False

    def take(self) -> Connection:
        return self._idle.pop() if self._idle else Connection(self._make_transport())

    async def give_back(self, connection: Connection) -> None:
        if self._closed or not connection.is_reusable:
            await connection.aclose()
            return
        loop = asyncio.get_running_loop()
        connection.idle_until = loop.time() + KEEP_ALIVE_SECONDS
        self._idle.append(connection)
        self._timer = self._timer or loop.call_at(connection.idle_until, self._expire)

    async def aclose(self) -> None:
        self._closed = True
        if self._timer is not None:
            self._timer.cancel()
        self.drop_idle()
        await asyncio.gather(*self._closing)

    def drop_idle(self, until: float = math.inf) -> None:
        for connection in self._take_idle(until):
            task = asyncio.create_task(connection.aclose())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    def _expire(self) -> None:
        loop = asyncio.get_running_loop()
        self.drop_idle(loop.time() + 0.1)
        self._timer = loop.call_at(self._idle[0].idle_until, self._expire) if self._idle else None

    def _take_idle(self, moment: float) -> list[Connection]:
        expired = []
        while self._idle and self._idle[0].idle_until <= moment:
            expired.append(self._idle.popleft())
        return expired
