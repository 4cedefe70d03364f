"""Regular expression searches that let other threads run, and the merging of their matches."""

import functools
import re
from collections.abc import Iterable, Iterator

Match = tuple[int, int, str]

_STRETCH = 32_768
_GLOBAL_FLAGS = re.compile(r"\A(?:\s*\(\?[aiLmsux]+\))+")


def search_all(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Yield what `pattern.finditer(text)` does, without holding the interpreter's lock for long.

    One search keeps the lock until it returns, so even in a thread it would stop the event loop.
    Cutting the text would lose the matches across each cut. So a long text stays whole, and each
    step limits only where a match may start.
    """
    if len(text) <= _STRETCH:
        yield from pattern.finditer(text)
        return
    skip, position = _skipping_to(pattern), 0
    while position < len(text):
        if skipped := skip.match(text, position):
            position = skipped.end()
            if match := pattern.match(text, position):
                yield match
            position = max(match.end() if match else 0, position + 1)
        else:
            position += _STRETCH


@functools.lru_cache(maxsize=256)
def _skipping_to(pattern: re.Pattern[str]) -> re.Pattern[str]:
    """Return a pattern that matches up to the next match of another, if that one starts nearby."""
    source = _GLOBAL_FLAGS.sub("", pattern.pattern)  # They are in `pattern.flags` too.
    source += "\n" if pattern.flags & re.VERBOSE else ""  # It may end with a comment.
    return re.compile(f"(?s:.){{0,{_STRETCH}}}?(?={source})", pattern.flags)


def merged(matches: Iterable[Match]) -> list[Match]:
    """Sort matches and join those that overlap. The one that starts first gives the label."""
    result: list[Match] = []
    for start, end, label in sorted(matches, key=lambda match: (match[0], -match[1])):
        if result and start < result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]), result[-1][2])
        elif start < end:
            result.append((start, end, label))
    return result
