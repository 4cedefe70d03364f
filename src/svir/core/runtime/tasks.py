"""Starting and waiting for svir's own tasks."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")

OnDone = Callable[[asyncio.Task[T]], object]

# Each task with its `on_done`. An event loop refers to its tasks only weakly.
_running: dict[asyncio.Task[Any], OnDone[Any] | None] = {}


def spawn(
    work: Callable[[], Awaitable[T]],
    on_done: OnDone[T] | None = None,
    context: Context | None = None,
) -> asyncio.Task[T]:
    """A task that never starts before this returns, even under an eager task factory."""
    task = asyncio.create_task(_run(work), context=context)
    _running[task] = on_done
    task.add_done_callback(_done)
    return task


async def _run(work: Callable[[], Awaitable[T]]) -> T:
    if asyncio.current_task() not in _running:
        await asyncio.sleep(0)
    return await work()


def _done(task: asyncio.Task[Any]) -> None:
    if (on_done := _running.pop(task)) is not None:
        on_done(task)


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
