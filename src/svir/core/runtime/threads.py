"""Threads for blocking work, which still start after the main thread has ended.

The standard executor refuses all work from then on, though a program's other threads may run for
hours. asyncio resolves host names there.
"""

import asyncio
import contextvars
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_DEFAULT_LIMIT = 32


class Threads(ThreadPoolExecutor):  # A loop takes no other class as its default executor.
    """At most `limit` threads, each of which ends as soon as no work is waiting."""

    def __init__(self, limit: int = _DEFAULT_LIMIT, *, daemon: bool = False) -> None:
        super().__init__(limit)
        self._limit = limit
        self._daemon = daemon
        self._lock = threading.Lock()
        self._jobs: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._workers: set[threading.Thread] = set()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        if threads_are_greenlets() and (loop := asyncio._get_running_loop()):
            # Python 3.14 takes such a worker for the loop's own thread, and does not wake the loop.
            future.add_done_callback(lambda _: loop.call_soon_threadsafe(lambda: None))
        with self._lock:
            if len(self._workers) < self._limit:
                worker = threading.Thread(target=self._work, name="svir-io", daemon=self._daemon)
                worker.start()
                self._workers.add(worker)
            self._jobs.append((future, partial(fn, *args, **kwargs)))
        return future

    async def run(self, function: Callable[[], T]) -> T:
        """Call a function in a thread, with the caller's context variables."""
        return await asyncio.wrap_future(self.submit(contextvars.copy_context().run, function))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            workers = list(self._workers)
        for worker in workers if wait else ():
            worker.join()

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._jobs:
                    self._workers.remove(threading.current_thread())
                    return
                future, job = self._jobs.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except StopIteration:  # An asyncio future cannot carry one, and would never finish.
                    future.set_exception(RuntimeError("A function raised StopIteration."))
                except BaseException as error:
                    future.set_exception(error)


def threads_are_greenlets() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and monkey.is_module_patched("threading")


def revive_default_executor(loop: asyncio.AbstractEventLoop) -> None:
    """Replace the loop's executor if the end of the main thread has made it refuse all work."""
    if not threading.main_thread().is_alive():
        loop.set_default_executor(Threads())
