"""Work on a long conversation, kept off the event loop."""

from collections.abc import Callable
from typing import TypeVar

from svir import Request
from svir.layers._helpers import PerProcess, Threads

T = TypeVar("T")

_MANY_PARTS = 2000

_threads = PerProcess(Threads)


async def run_in_thread(work: Callable[[], T]) -> T:
    return await _threads.get().run(work)


async def run_in_thread_if_long(request: Request, work: Callable[[], T]) -> T:
    """Do work that takes some microseconds for each part and each tool of a request."""
    parts = sum(len(message.parts) + 1 for message in request.messages) + len(request.tools)
    return await run_in_thread(work) if parts > _MANY_PARTS else work()
