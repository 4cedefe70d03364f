"""Corrections that a store missed while it was down."""

import time
from collections import deque
from collections.abc import Callable

from svir import RejectedError
from svir.layers._helpers import PerProcess, Threads, clock

REST_SECONDS = 0.5

_MAX_OVERDUE = 10_000

Job = Callable[[], object]


class Unavailable(Exception):
    """A store did not answer. If it `may_have_run` the job, that is not known."""

    def __init__(self, cause: str, *, may_have_run: bool) -> None:
        super().__init__(cause)
        self.may_have_run = may_have_run

    def as_rejection(self, store: str, advice: str = "Restore it.") -> RejectedError:
        return RejectedError(
            f"{store} is unavailable ({self}). {advice}",
            reason="store_unavailable",
            retry_after=REST_SECONDS,
        )


class Overdue:
    """It makes them in a thread, once the store is back and while they matter. This blocks."""

    def __init__(self) -> None:
        self._jobs: PerProcess[deque[tuple[Job, float]]] = PerProcess(deque)
        self._thread = PerProcess(lambda: Threads(1, daemon=True))

    def now_or_later(self, job: Job, within: float) -> None:
        try:
            job()
        except Unavailable:
            self.later(job, within)

    def later(self, job: Job, within: float) -> None:
        if len(jobs := self._jobs.get()) < _MAX_OVERDUE:
            jobs.append((job, clock.now() + within))
            self._thread.get().submit(self._catch_up)

    def close(self) -> None:
        """A store that is back by now gets what it missed."""
        deadline = time.monotonic() + 2 * REST_SECONDS
        while self._jobs.get() and time.monotonic() < deadline:
            time.sleep(REST_SECONDS / 20)
        self._jobs.get().clear()
        self._thread.get().shutdown()

    def _catch_up(self) -> None:
        jobs = self._jobs.get()
        while jobs:
            try:
                job, until = jobs[0]
                if clock.now() < until:
                    job()
                jobs.popleft()
            except Unavailable:
                time.sleep(REST_SECONDS / 5)
            except IndexError:  # It was closed meanwhile.
                return
