"""A clock that jumps to the next timer whenever nothing else can run. It suits no real sockets."""

import asyncio
from collections.abc import Callable


def make_time_virtual(turn_seconds: float = 0.0) -> Callable[[], float]:
    """For the running loop. Returns a function for the seconds since now.

    `turn_seconds` makes every turn of the loop take that long, as on a busy one.
    """
    loop = asyncio.get_running_loop()
    now = began = 1000.0
    select = loop._selector.select

    def jump(timeout: float | None) -> list:
        nonlocal now
        ready = select(0 if timeout is not None else None)
        now += max(timeout + 1e-7 if timeout and not ready else 0, turn_seconds)
        return ready

    loop._selector.select, loop.time = jump, lambda: now
    # From Python 3.12 a closing loop joins its threads with a timeout, which would pass at once.
    join_threads = loop.shutdown_default_executor
    loop.shutdown_default_executor = lambda timeout=None: join_threads()
    return lambda: round(now - began, 3)
