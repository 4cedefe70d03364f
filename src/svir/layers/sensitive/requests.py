"""Replacing the matches in a request.

`rewrite_text` takes a plain function, and a detector may be async. So one pass collects the texts,
the detector scans them, and another pass replaces the matches. A tool result that is JSON is shown
once more after its strings have changed. That is a new text, so the last two steps repeat until
nothing more is found.
"""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial

from svir import RejectedError, Request
from svir.layers._helpers import handles_credentials
from svir.layers._helpers.offload import run_in_thread
from svir.layers.sensitive.detector import Detector
from svir.layers.sensitive.searching import Match, merged
from svir.layers.sensitive.whole_words import WholeWords

Found = dict[str, Sequence[Match]]

_MOST_CHARACTERS_ON_THE_LOOP = 300_000
_MOST_TEXTS_ON_THE_LOOP = 2000
_MOST_PASSES = 10


@dataclass(slots=True)
class Rewritten:
    """A request without its matches.

    Attributes:
        counts: How many matches were replaced, by label.
        values: The value that each replacement stands for.
    """

    request: Request
    counts: Counter[str] = field(default_factory=Counter)
    values: dict[str, str] = field(default_factory=dict, repr=False)


@handles_credentials  # The local variables of these frames hold the values.
async def rewrite_request(
    request: Request, detector: Detector, replace: Callable[[str, str], str], *, everywhere: bool
) -> Rewritten:
    """Put `replace(value, label)`, a text in square brackets, in the place of each match.

    With `everywhere`, a value is also replaced where the detector did not report it.
    """
    collected = None
    with suppress(_TooLargeError):
        collected = _collect(request, on_the_loop=True)
    # The request that comes back has its files read, so what is sent is what was checked.
    request, texts = collected or await run_in_thread(partial(_collect, request))
    found = await detector.find_in_all(texts)
    if not any(found.values()):
        return Rewritten(request)
    is_small = collected and sum(map(len, found.values())) <= _MOST_TEXTS_ON_THE_LOOP
    replace = cache(replace)
    for _ in range(_MOST_PASSES):
        current = _Pass(found, texts, replace, everywhere=everywhere)
        run = partial(current.run, request)
        result = run() if is_small else await run_in_thread(run)
        more = await detector.find_in_all(current.unscanned)
        if not any(current.outside_replacements(*each) for each in more.items()):
            return result
        found |= more
    raise RejectedError(
        "The text could not be checked, because the detector finds more after each replacement.",
        reason="detector_failed",
    )


class _TooLargeError(Exception):
    """The request is too large to work on without letting other calls run."""


def _collect(request: Request, *, on_the_loop: bool = False) -> tuple[Request, dict[str, None]]:
    texts: dict[str, None] = {}
    count = size = 0

    def collect(text: str) -> str:
        nonlocal count, size
        count, size = count + 1, size + len(text)
        if on_the_loop and (count > _MOST_TEXTS_ON_THE_LOOP or size > _MOST_CHARACTERS_ON_THE_LOOP):
            raise _TooLargeError
        texts[text] = None
        return text

    return request.rewrite_text(collect), texts


class _Pass:
    """One rewriting of a request, with the matches that are known so far.

    Attributes:
        unscanned: The texts that it met and the detector has not seen.
    """

    def __init__(
        self,
        found: Found,
        originals: Mapping[str, None],
        replace: Callable[[str, str], str],
        *,
        everywhere: bool,
    ) -> None:
        self.unscanned: dict[str, None] = {}
        self._found, self._originals = found, originals
        self._replace, self._everywhere = replace, everywhere
        self._replacements: set[str] = set()
        self._longest_replacement = 0
        self._labels: dict[str, str] = {}
        self._unescaped: dict[str, str] = {}  # The value that each escaped spelling stands for.

    def run(self, request: Request) -> Rewritten:
        for text, matches in self._found.items():
            self._replacements.update(self._replace(text[a:b], label) for a, b, label in matches)
        self._longest_replacement = max(map(len, self._replacements))
        if self._everywhere:
            self._gather_values(answers_are_json=request.response_format is not None)
        result, words = Rewritten(request), WholeWords(self._labels)
        result.request = request.rewrite_text(partial(self._rewrite, words, result))
        return result

    def outside_replacements(self, text: str, matches: Sequence[Match]) -> list[Match]:
        """Leave out the matches inside a replacement, and widen those that cut through one."""
        if "[" not in text:
            return list(matches)
        kept = []
        for start, end, label in matches:
            first, last = self._replacement_at(text, start), self._replacement_at(text, end - 1)
            if first is None or first != last:
                kept.append((first[0] if first else start, last[1] if last else end, label))
        return kept

    def _replacement_at(self, text: str, position: int) -> tuple[int, int] | None:
        reach = self._longest_replacement
        start = text.rfind("[", max(position - reach, 0), position + 1)
        if start < 0:
            return None
        end = text.find("]", position, position + reach) + 1
        return (start, end) if text[start:end] in self._replacements else None

    def _gather_values(self, *, answers_are_json: bool) -> None:
        for text, matches in self._found.items():
            for start, end, label in self.outside_replacements(text, matches):
                self._labels.setdefault(value := text[start:end], label)
                # This is how the value comes back in an earlier answer that was JSON.
                escaped = json.dumps(value, ensure_ascii=False)[1:-1]
                self._labels.setdefault(escaped, label)
                if answers_are_json:
                    self._unescaped[escaped] = value

    def _rewrite(self, words: WholeWords, result: Rewritten, text: str) -> str:
        if text not in self._found:
            self.unscanned[text] = None
        matches = list(self._found.get(text, ()))
        matches += [(start, end, self._labels[text[start:end]]) for start, end in words.find(text)]
        if not matches:
            return text
        # Only Mask's replacements come back in a caller's own texts, in earlier turns' reasoning.
        if self._everywhere or text not in self._originals:
            matches = self.outside_replacements(text, matches)
        pieces: list[str] = []
        position = 0
        for start, end, label in merged(matches):
            value = self._unescaped.get(written := text[start:end], written)
            label = self._labels.get(value, label)
            result.counts[label] += 1
            result.values[replacement := self._replace(value, label)] = value
            self._replacements.add(replacement)
            pieces += text[position:start], replacement
            position = end
        return "".join([*pieces, text[position:]])
