"""A clock that jumps to the next timer whenever nothing else can run. For tests with no sockets."""

import asyncio
import time


def make_time_virtual(monkeypatch):
    loop, now = asyncio.get_running_loop(), [time.monotonic() // 1]
    select = loop._selector.select

    def jump(timeout):
        ready = select(0 if timeout is not None else None)
        now[0] += timeout + 1e-7 if timeout and not ready else 0
        return ready

    monkeypatch.setattr(loop._selector, "select", jump)
    monkeypatch.setattr(loop, "time", lambda: now[0])
    began = now[0]
    return lambda: round(now[0] - began, 3)
