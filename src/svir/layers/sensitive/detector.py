"""Running a user's `detect` safely: off the event loop if it may be slow, and failing closed."""

import asyncio
import inspect
import operator
import re
import traceback
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from hashlib import sha256

from svir import ConfigError, RejectedError
from svir.layers._helpers.offload import run_in_thread
from svir.layers._helpers.recent import Recent
from svir.layers.sensitive.formats import find_sensitive
from svir.layers.sensitive.searching import Match, merged, search_all

DetectFunction = Callable[[str], Iterable[Match] | Awaitable[Iterable[Match]]]
Detect = Mapping[str, str | re.Pattern[str]] | DetectFunction

# Work is counted in characters. Patterns scan this many in a few milliseconds.
_MOST_WORK_ON_THE_LOOP = 16_384
_WORK_FOR_EACH_TEXT = 64
_HASHED_FOR_EACH_SCANNED = 32
_REMEMBERED_BYTES = 6_400_000  # Enough for 25,000 texts.
_BYTES_PER_MATCH = 128


class Detector:
    """Finds the matches in texts, with any of the forms that `detect` may take."""

    def __init__(self, detect: Detect | None) -> None:
        self._function: DetectFunction
        if detect is None:
            self._function = find_sensitive
        elif isinstance(detect, Mapping):
            self._function = partial(_find_patterns, _compiled(detect))
        elif callable(detect):
            self._function = detect
        else:
            raise ConfigError(
                "detect must be a mapping from a label to a regular expression, or a function, "
                f"not {type(detect).__name__}."
            )
        self._is_async = inspect.iscoroutinefunction(detect)
        self._is_fast = self._function is find_sensitive or isinstance(detect, Mapping)
        # The positions of the matches in recent texts, by each text's hash. It holds no text.
        self._memory: Recent[Sequence[Match]] = Recent(_REMEMBERED_BYTES)
        self._work = 0

    async def find(self, text: str) -> Sequence[Match]:
        """Return a text's matches in order, with those that overlap merged."""
        try:
            if self._is_async or (self._is_fast and len(text) <= _MOST_WORK_ON_THE_LOOP):
                await self._share_the_loop(len(text))
                result = self._detect(text)
            else:  # A user's function may run a model or call a server, even for a short text.
                result = await run_in_thread(partial(self._detect, text))
            return _checked(await result, text) if inspect.isawaitable(result) else result
        except Exception as error:
            failure = _failure(error)
        # It is not chained. The cause may quote the text, and Fallback acts on some causes.
        raise failure

    async def find_in_all(self, texts: Iterable[str]) -> dict[str, Sequence[Match]]:
        """Return the matches of each text, scanning only those that it has not seen lately."""
        found = {}
        for text in texts:
            if (work := len(text) // _HASHED_FOR_EACH_SCANNED) > _MOST_WORK_ON_THE_LOOP:
                digest = await run_in_thread(partial(_digest, text))
            else:
                await self._share_the_loop(work)
                digest = _digest(text)
            if (matches := self._memory.get(digest)) is None:
                matches = await self.find(text)
                self._memory.put(digest, matches, _BYTES_PER_MATCH * len(matches))
            found[text] = matches
        return found

    def _detect(self, text: str) -> Sequence[Match] | Awaitable[Iterable[Match]]:
        result = self._function(text)
        return result if inspect.isawaitable(result) else _checked(result, text)

    async def _share_the_loop(self, work: int) -> None:
        self._work += work + _WORK_FOR_EACH_TEXT
        if self._work > _MOST_WORK_ON_THE_LOOP:
            self._work = 0
            await asyncio.sleep(0)


def _digest(text: str) -> bytes:
    return sha256(text.encode(errors="surrogatepass")).digest()


def _compiled(patterns: Mapping[str, str | re.Pattern[str]]) -> dict[str, re.Pattern[str]]:
    if not patterns:
        raise ConfigError("detect has no patterns, so it would find nothing.")
    compiled = {}
    for label, pattern in patterns.items():
        if not isinstance(label, str) or not label:
            raise ConfigError("Each label in detect must be a text that is not empty.")
        if not isinstance(getattr(pattern, "pattern", pattern), str):
            raise ConfigError(f"The pattern for {label} must be a str, or compiled from one.")
        try:
            compiled[label] = re.compile(pattern)
        except (re.error, TypeError) as error:
            raise ConfigError(f"The pattern for {label} is not valid: {error}.") from None
    return compiled


def _find_patterns(patterns: Mapping[str, re.Pattern[str]], text: str) -> list[Match]:
    return [
        (*match.span(), label)
        for label, pattern in patterns.items()
        for match in search_all(pattern, text)
    ]


class _InvalidMatchError(Exception):
    pass


def _checked(matches: Iterable[Match], text: str) -> Sequence[Match]:
    # A model's positions may be NumPy integers.
    checked = [(operator.index(start), operator.index(end), name) for start, end, name in matches]
    for start, end, label in checked:
        if not (0 <= start <= end <= len(text) and isinstance(label, str)):
            raise _InvalidMatchError
    return tuple(merged(checked))


def _failure(error: Exception) -> RejectedError:
    cause = f"raised {type(error).__name__}"
    if isinstance(error, _InvalidMatchError):
        cause = "returned something other than (start, end, label) within the text"
    failure = RejectedError(
        f"The text could not be checked, because the detector {cause}.", reason="detector_failed"
    )
    frames = traceback.extract_tb(error.__traceback__)
    places = [f"  {frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
    failure.add_note("\n".join(["The detector failed at:", *places]))
    return failure
