"""One continuous text of an answer, which is scanned in windows as it arrives."""

from bisect import bisect_left, bisect_right
from io import StringIO
from itertools import pairwise
from operator import attrgetter

from svir.core.stream.rewriting.escapes import Decoded, count_quotes, escaped, unescaped
from svir.core.stream.rewriting.matches import Edit, Match, Matcher, edited, merged

_LEAST_CONTEXT = 64
_START, _END = attrgetter("start"), attrgetter("end")


class HeldText:
    """Collects the answer's text, or its reasoning from one source, and decides how it changes.

    Positions count characters of the original text. All decisions before `settled` are final, so
    that much may be delivered.

    Args:
        longest: The length past which a match at the very end of the text is held until more text
            shows where it ends. With 0, none is.
        is_json: Whether the text is JSON. Then it is scanned with its escapes decoded, and each
            replacement is written so that it stays JSON.
    """

    def __init__(self, matcher: Matcher, longest: int, *, is_json: bool = False) -> None:
        self.size = 0
        self.settled = 0
        self._matcher = matcher
        self._longest = longest
        self._is_json = is_json
        self._original = StringIO(newline="")
        self._edits: list[Edit] = []
        self._part_starts: list[int] = []
        self._quotes = self._quotes_counted_to = 0

    def append(self, piece: str) -> None:
        self.size += self._original.write(piece)

    def begin_part(self) -> None:
        """Record that something else came between the text so far and the next piece."""
        self._part_starts.append(self.size)

    def original(self, start: int, end: int) -> str:
        self._original.seek(start)
        text = self._original.read(end - start)
        self._original.seek(self.size)
        return text

    def rewritten(self, start: int, end: int) -> str:
        """Return a settled range with its matches replaced."""
        first = bisect_right(self._edits, start, key=_END)
        last = bisect_left(self._edits, end, key=_START)
        return edited(self.original(start, end), self._edits[first:last], start)

    async def append_if_clean(self, piece: str) -> bool:
        """Add and settle a piece in one step, if the window that it ends has no match at all."""
        window = self.original(max(self.size - _LEAST_CONTEXT, 0), self.size) + piece
        if await self._find(window):
            return False
        self.append(piece)
        self.settled = self.size
        return True

    async def settle_all(self) -> None:
        await self.settle(self.size, visible=self.size, is_whole=True)

    async def settle(self, wanted: int, *, visible: int, is_whole: bool = False) -> None:
        """Scan the text before `visible`, and settle as much of it before `wanted` as is safe.

        A match that reaches past `wanted` may yet grow or vanish, so settling stops at its start.
        """
        if wanted <= self.settled:
            return
        for start, end, label in await self._matches(self._context_start(), visible):
            if end <= self.settled:
                continue
            # A long match may be noticed only after its start has gone out. The rest is replaced.
            start = max(start, self.settled)
            is_open = end == visible and not is_whole and 0 < self._longest < end - start
            if end > wanted or is_open:
                wanted = min(wanted, start)
                break
            self._edits.append(Edit(start, end, self._replacement(start, end, label)))
        self.settled = wanted

    def _replacement(self, start: int, end: int, label: str) -> str:
        value = self.original(start, end)
        if not self._is_json:
            return self._matcher.replacement(value, label)
        written = escaped(self._matcher.replacement(unescaped(value), label))
        self._quotes += count_quotes(self.original(self._quotes_counted_to, start))
        self._quotes_counted_to = start
        is_a_number = value.isdecimal() and self._quotes % 2 == 0
        return f'"{written}"' if is_a_number else written

    def _context_start(self) -> int:
        """Return where a window begins: early enough for a lookbehind, and not inside a match."""
        start = max(self.settled - max(self._longest, _LEAST_CONTEXT), 0)
        index = bisect_right(self._edits, start, key=_END)
        return min(start, self._edits[index].start) if index < len(self._edits) else start

    async def _matches(self, start: int, end: int) -> list[Match]:
        """Scan a window as one text and part by part, since a caller may read it either way."""
        starts = self._part_starts
        inside = starts[bisect_right(starts, start) : bisect_left(starts, end)]
        ranges = [(start, end), *(pairwise([start, *inside, end]) if inside else ())]
        return merged(
            [
                (offset + first, offset + last, label)
                for offset, stop in ranges
                for first, last, label in await self._find(self.original(offset, stop))
            ]
        )

    async def _find(self, text: str) -> list[Match]:
        if not (self._is_json and "\\" in text):
            return await self._matcher.find(text)
        decoded = Decoded(text)
        return [
            (decoded.written_at(start), decoded.written_at(end), label)
            for start, end, label in await self._matcher.find(decoded.text)
        ]
