"""Closing what a layer forgot, unless one of its background tasks is still using it."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from typing import Any


class Hold:
    """Something that is open, such as a stream, and the task that used it last."""

    __slots__ = ("_close", "_closed", "_task", "_watched")

    def __init__(
        self, close: Callable[[], object], closed: Callable[[], Awaitable[object]] | None = None
    ) -> None:
        self._task: weakref.ref[asyncio.Task[Any]] | None = None
        self._watched: asyncio.Task[Any] | None = None
        self.point_to(close, closed)

    @property
    def is_open(self) -> bool:
        return self._close is not None

    def point_to(
        self,
        close: Callable[[], object] | None,
        closed: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        """Say how to close the thing, and how to wait for its cleanup."""
        self._close, self._closed = close, closed

    def take(self) -> None:
        """Record that the current task is using it."""
        task = asyncio.current_task()
        self._task = weakref.ref(task) if task else None

    def release(self) -> None:
        """Forget it, because it has ended or has an owner now."""
        self.point_to(None)
        if self._watched is not None:
            self._watched.remove_done_callback(self.close_unless_held)
            self._watched = None

    def close_unless_held(self, finished: asyncio.Task[Any] | None) -> None:
        """Close it now, or else when its task ends. The task `finished` counts as ended."""
        if self._close is None:
            return
        task = self._task() if self._task else None
        if task is not None and task is not finished and not task.done():
            self._watched = task
            task.add_done_callback(self.close_unless_held)
        else:
            closed = self._closed
            self._close()
            self.point_to(None, closed)

    async def wait_if_closed(self) -> None:
        if self._close is None and self._closed is not None:
            await self._closed()
