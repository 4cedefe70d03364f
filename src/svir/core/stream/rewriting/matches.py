"""Finding the matches in one string, and replacing them."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from svir.core.errors import ConfigError

Match = tuple[int, int, str]
Detect = Callable[[str], Iterable[Match] | Awaitable[Iterable[Match]]]
Replace = Callable[[str, str], str]

_SCANS_BETWEEN_PAUSES = 100


class Edit(NamedTuple):
    """A range of a text, and what is written in its place."""

    start: int
    end: int
    replacement: str


class Matcher:
    """Calls the user's `detect` and `replace` functions for one answer, and checks their results.

    Attributes:
        replacements: Everything that `replace` has returned so far.
    """

    def __init__(self, detect: Detect, replace: Replace) -> None:
        self.replacements: set[str] = set()
        self._detect, self._replace = detect, replace
        self._scans = 0

    async def find(self, text: str) -> list[Match]:
        """Return the matches in order, with those that overlap merged."""
        self._scans += 1
        if self._scans % _SCANS_BETWEEN_PAUSES == 0:
            await asyncio.sleep(0)  # A call's arguments may have a great many strings.
        if (result := self._detect(text)) == []:
            return []
        matches = merged(await result if inspect.isawaitable(result) else result)
        if matches and (matches[0][0] < 0 or matches[-1][1] > len(text)):
            raise ConfigError("detect returned a match that lies outside the text.")
        return matches

    def replacement(self, value: str, label: str) -> str:
        """Return what stands in for a match. This raises if the answer is to be refused."""
        replacement = self._replace(value, label)
        if not isinstance(replacement, str):
            raise ConfigError(f"replace must return a str, not {type(replacement).__name__}.")
        self.replacements.add(replacement)
        return replacement


def merged(matches: Iterable[Match]) -> list[Match]:
    """Sort matches and join those that overlap. The one that starts first gives the label."""
    result: list[Match] = []
    for start, end, label in sorted(matches, key=lambda match: (match[0], -match[1])):
        if result and start < result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]), result[-1][2])
        elif start < end:
            result.append((start, end, label))
    return result


def edited(text: str, edits: Iterable[Edit], offset: int = 0) -> str:
    """Apply edits to a text that begins at `offset` of a longer one.

    An edit that began before the offset only removes text, since its replacement is written where
    it starts.
    """
    pieces: list[str] = []
    position = 0
    for start, end, replacement in edits:
        if start >= offset:
            pieces += text[position : start - offset], replacement
        position = end - offset
    return "".join([*pieces, text[position:]])
