"""Plumbing that the built-in layers share. None of it is part of a layer's contract."""

from svir.core.model.headers import trim
from svir.core.runtime import clock
from svir.core.runtime.forks import PerProcess
from svir.core.runtime.threads import Threads
from svir.core.tracebacks import handles_credentials
from svir.core.wire.errors.waits import seconds_until_reset
from svir.core.wire.read.usage import count

__all__ = [
    "PerProcess",
    "Threads",
    "clock",
    "count",
    "handles_credentials",
    "seconds_until_reset",
    "trim",
]
