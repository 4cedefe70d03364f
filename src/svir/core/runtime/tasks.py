"""Starting and waiting for svir's own tasks."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")

_running: set[asyncio.Task[Any]] = set()  # An event loop refers to its tasks only weakly.


def spawn(
    work: Callable[[], Awaitable[T]],
    on_done: Callable[[asyncio.Task[T]], object] | None = None,
    context: Context | None = None,
) -> asyncio.Task[T]:
    """A task that never starts before this returns, even under an eager task factory."""

    async def run() -> T:
        if not created:
            await asyncio.sleep(0)
        return await work()

    def done(task: asyncio.Task[T]) -> None:
        _running.discard(task)
        if on_done is not None:
            on_done(task)

    created = False
    task = asyncio.create_task(run(), context=context)
    created = True
    _running.add(task)
    task.add_done_callback(done)
    return task


def wake_all(waiters: list[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
    waiters.clear()


async def despite_shutdown(wait: Callable[[], Awaitable[object]]) -> None:
    """Finish a wait even if the task is cancelled.

    `asyncio.run` ends by cancelling every task, but a layer's cleanup must still run, since the
    layer may serve the next loop too.
    """
    while True:
        try:
            await wait()
        except asyncio.CancelledError:
            continue
        return


async def run_on(loop: asyncio.AbstractEventLoop, work: Callable[[], Awaitable[None]]) -> None:
    """Do some work on the loop that it belongs to, if that loop still runs."""

    async def run() -> None:
        await work()

    if loop is asyncio.get_running_loop():
        await work()
    elif loop.is_running():
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(), loop))


def report(what: str, error: BaseException) -> None:
    """Tell the loop's exception handler of an error that no caller could be given."""
    context = {"message": f"svir: {what}", "exception": error}
    asyncio.get_running_loop().call_exception_handler(context)
