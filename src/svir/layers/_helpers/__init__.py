"""Plumbing that the built-in layers share. None of it is part of a layer's contract."""

from svir.core.runtime import clock
from svir.core.runtime.contexts import NotComparable, digest_of
from svir.core.runtime.forks import PerProcess
from svir.core.runtime.settings import trim
from svir.core.runtime.threads import Threads
from svir.core.runtime.tracebacks import handles_credentials

__all__ = [
    "NotComparable",
    "PerProcess",
    "Threads",
    "clock",
    "digest_of",
    "handles_credentials",
    "trim",
]
