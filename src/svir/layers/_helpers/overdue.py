"""Updates that a store missed while it was down."""

import time
from collections import deque
from collections.abc import Callable

from svir import RejectedError
from svir.layers._helpers import PerProcess, Threads, clock

REST_SECONDS = 0.5

_MAX_OVERDUE = 10_000

Job = Callable[[], object]


class Unavailable(Exception):
    """A store failed. `may_have_run` is true if it may have made the update all the same."""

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
    """Retries failed store updates in a thread until they expire. Its methods may block."""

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
        """Allow a second for the remaining updates, in case the store is back, and then stop."""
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
                jobs.rotate(-1)  # The others may be for a node or a key that is in good order.
                time.sleep(REST_SECONDS / 5)
            except IndexError:  # `close` has emptied the queue meanwhile.
                return
