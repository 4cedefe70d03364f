"""Vectors for the fakes. Texts that share words get vectors that are close."""

import math
import re
from collections.abc import Iterable, Sequence
from zlib import crc32

from svir import Completed, Completion, Event, Usage

_DIMENSIONS = 256


def with_vectors(
    steps: Iterable[Event | float | Exception], texts: Sequence[str], dimensions: int | None
) -> list[Event | float | Exception]:
    """Keep a script's pauses and errors, and end it with its own vectors or with made-up ones."""
    kept: list[Event | float | Exception] = []
    for step in steps:
        if isinstance(step, Completed):
            kept.append(Completed(_answer(step.completion, texts, dimensions or _DIMENSIONS)))
        elif not isinstance(step, Event):
            kept.append(step)
    return kept


def _answer(done: Completion, texts: Sequence[str], dimensions: int) -> Completion:
    if done.vectors:
        return done
    usage = done.usage or Usage(input=sum(len(text.split()) for text in texts), output=0)
    return done.replace(parts=(), usage=usage, vectors=[_vector(t, dimensions) for t in texts])


def _vector(text: str, dimensions: int) -> list[float]:
    counts = [0.0] * dimensions
    for word in re.findall(r"\w+", text.lower()) or [""]:
        counts[crc32(word.encode()) % dimensions] += 1
    length = math.hypot(*counts)
    return [each / length for each in counts]
