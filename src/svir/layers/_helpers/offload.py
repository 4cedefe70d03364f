"""Work on a long conversation, kept off the event loop."""

from collections.abc import Callable
from typing import TypeVar

from svir import Request
from svir.layers._helpers import PerProcess, Threads

T = TypeVar("T")

_MANY_PARTS = 1000
_MANY_TOKENS = 100_000

_threads = PerProcess(Threads)


async def run_in_thread(work: Callable[[], T]) -> T:
    return await _threads.get().run(work)


async def run_in_thread_if_long(request: Request, work: Callable[[], T]) -> T:
    """Do work whose cost grows with the number of a request's parts and with their size."""
    is_long = _has_many_parts(request) or request.estimate_tokens() > _MANY_TOKENS
    return await run_in_thread(work) if is_long else work()


async def estimated_tokens(request: Request) -> int:
    """Estimate a request's input, which takes some microseconds for each part, however long."""
    if _has_many_parts(request):
        return await run_in_thread(request.estimate_tokens)
    return request.estimate_tokens()


def _has_many_parts(request: Request) -> bool:
    parts = sum(len(message.parts) + 1 for message in request.messages) + len(request.tools)
    return parts > _MANY_PARTS
