"""The one place that knows about forks.

A forked child has a copy of its parent's memory, and none of its threads, loops or calls. So a lock
may be held for ever, a slot may never be released, and a socket is still the parent's.
"""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A value that each process makes for itself, at first use.

    The parent's value stays referenced in the child, so that no finalizer closes what the parent
    still uses.
    """

    __slots__ = ("_make", "_values")

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}

    def get(self) -> T:
        try:
            return self._values[os.getpid()]
        except KeyError:
            return self._values.setdefault(os.getpid(), self._make())

    @property
    def exists(self) -> bool:
        """Whether this process has made its value."""
        return os.getpid() in self._values
