"""An event loop in a thread of its own, for callers that have none or cannot await on theirs."""

import asyncio
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from typing import TypeVar

from svir.core.errors import ClosedError, ConfigError, TransportError
from svir.core.runtime.forks import PerProcess
from svir.core.runtime.threads import Threads, threads_are_greenlets

T = TypeVar("T")

_SHUTDOWN_SECONDS = 5.0


class Background:
    """Runs work on a loop in another thread.

    The thread starts at first use, and stops when it has no `users` and no call is waiting on it.
    """

    def __init__(self) -> None:
        self.users: weakref.WeakSet[object] = weakref.WeakSet()
        self._slot = PerProcess(_Slot)
        weakref.finalize(self, _stop, self._slot)

    @property
    def running(self) -> bool:
        return self._slot.get().thread is not None

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Wait for some work, done with the caller's context variables. Ctrl-C cancels it."""
        try:
            with (_shared if threads_are_greenlets() else self._slot).get().use() as thread:
                return thread.run(work)
        finally:
            if not self.users:
                self.stop()

    def stop(self) -> None:
        """End the thread, unless a caller is still waiting on it: then the last to leave does."""
        _stop(self._slot)


class _Slot:
    def __init__(self) -> None:
        self.thread: _LoopThread | None = None
        self._lock = threading.RLock()
        self._callers = 0

    @contextmanager
    def use(self) -> Iterator["_LoopThread"]:
        with self._lock:
            if self.thread is None or self.thread.loop.is_closed():
                self.thread = _LoopThread()
            self._callers += 1
        try:
            yield self.thread
        finally:
            with self._lock:
                self._callers -= 1

    def stop(self) -> None:
        with self._lock:
            if self._callers or self.thread is None:
                return
            thread, self.thread = self.thread, None
        thread.stop()


def _stop(slot: PerProcess[_Slot]) -> None:
    slot.get().stop()


# asyncio allows one running loop in each real thread, and gevent has only one of those.
_shared = PerProcess(_Slot)


class _LoopThread:
    def __init__(self) -> None:
        ready: Future[asyncio.AbstractEventLoop] = Future()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._main, args=[ready], name="svir", daemon=True)
        try:
            self._thread.start()
            self.loop = ready.result()
        except Exception as error:
            failure = TransportError(
                f"The blocking client cannot start its event loop ({error}). Check this process's "
                "limits on open files and threads.",
                sent=False,
            )
            failure.local = True
            raise failure from error

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        async def run() -> T:
            return await work()

        if threading.current_thread() is self._thread:
            raise ConfigError("A layer cannot use the blocking client that runs it. Use `await`.")
        future = asyncio.run_coroutine_threadsafe(run(), self.loop)
        try:
            return future.result()
        except CancelledError:
            raise ClosedError("The client was closed during the call.") from None
        finally:
            future.cancel()

    def stop(self) -> None:
        with suppress(RuntimeError):  # The loop has already ended.
            self.loop.call_soon_threadsafe(self._stopping.set)
        if threading.current_thread() is not self._thread:
            self._thread.join(_SHUTDOWN_SECONDS)

    def _main(self, ready: Future[asyncio.AbstractEventLoop]) -> None:
        try:
            with asyncio.Runner() as runner:
                loop = runner.get_loop()
                loop.set_default_executor(Threads())
                loop.call_soon(ready.set_result, loop)
                runner.run(self._stopping.wait())
        except Exception as error:
            if ready.done():
                raise
            ready.set_exception(error)
