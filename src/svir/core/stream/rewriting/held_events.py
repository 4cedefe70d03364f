"""The queue in which an answer's events wait until the text before them has been checked.

All events wait in one queue, so they keep their order. When it holds `2 * hold` characters, they
are scanned and the older half is settled: a match of up to `hold` characters that starts there is
in the window whole. Scans happen at fixed positions in the answer, never where a piece happens to
end, so even a detector that looks at context gives the same result however the answer is split.

The end of the answer's text waits for more text, however much reasoning comes between, since a
caller reads all the text as one. Reasoning waits for only `hold` characters of anything else, or
it would hold back the whole answer that follows it.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from svir.core.model.events import Event, Progress, ToolCallDelta
from svir.core.model.parts import Citation, Reasoning, ReasoningSource, Text, text_event
from svir.core.stream.rewriting.held_text import HeldText
from svir.core.stream.rewriting.matches import Matcher

Hold = int | Callable[[str], int]

# A long match is scanned again each time that it has grown by this share, which keeps work linear.
_GROWTH = 1 / 8


@dataclass(slots=True)
class _Run:
    """Consecutive pieces of one text. `start` and `end` are positions in that text."""

    text: HeldText
    source: ReasoningSource | None
    start: int
    end: int
    offset: int  # Added to a position, it gives the place among all the answer's characters.


def _may_go_on(run: _Run) -> bool:
    """Whether a match could begin in a text's last run, and end after a long interruption."""
    return run.source is None and not run.text.original(run.text.settled, run.end).isspace()


@dataclass(frozen=True, slots=True)
class _PartStart:
    """The mark that a relay needs on the first text event of a part: see `Text._item`."""

    item: str


class HeldEvents:
    """Takes events in, and gives them back once their text is settled.

    Attributes:
        texts: The answer's text under None, and its reasoning under each source.
        has_calls: Whether a tool call has begun. From then on, all waits for the answer's end.
    """

    def __init__(self, matcher: Matcher, hold: Hold, *, is_json: bool) -> None:
        self._matcher, self._hold = matcher, hold
        self._longest = 0 if callable(hold) else hold
        self.texts: dict[ReasoningSource | None, HeldText] = {
            None: HeldText(matcher, self._longest, is_json=is_json)
        }
        self.has_calls = False
        self._queue: deque[_Run | _PartStart | Event] = deque()
        self._growing: _Run | None = None
        self._latest: HeldText | None = None
        self._item: str | None = None
        self._received = 0
        self._next_scan = 2 * self._longest

    def add_piece(self, piece: str, source: ReasoningSource | None, item: str | None) -> None:
        run = self._growing
        if run is None or run.source is not source or item is not None:
            run = self._begin_run(source, item)
        run.text.append(piece)
        run.end += len(piece)
        self._received += len(piece)

    async def lets_through(self, piece: str) -> bool:
        """Take in a piece of text without queuing it, if it need not wait or change.

        With a `hold` function that is true of nearly every piece, and it saves most of their cost.
        """
        text = self.texts[None]
        if self._queue or self._item is not None or text is not self._latest:
            return False
        return callable(self._hold) and not self._hold(piece) and await text.append_if_clean(piece)

    def add_event(self, event: Event) -> None:
        self._queue.append(event)
        self._growing = None
        self.has_calls |= isinstance(event, ToolCallDelta)
        if not isinstance(event, Citation | Progress):
            self._latest = None

    @property
    def has_full_window(self) -> bool:
        return 0 < self._next_scan <= self._received and not self.has_calls

    async def scan_window(self) -> None:
        """Scan up to the next fixed position, which lies in the latest piece."""
        hold, position = self._longest, self._next_scan
        runs = [each for each in self._queue if isinstance(each, _Run)]
        for text, latest in {run.text: run for run in runs}.items():
            visible = min(latest.end, position - latest.offset)
            is_over = latest.end + latest.offset <= position - hold and not _may_go_on(latest)
            await text.settle(visible if is_over else visible - hold, visible=visible)
        held = position - next(
            max(run.start, run.text.settled) + run.offset
            for run in runs
            if run.text.settled < run.end
        )
        self._next_scan += 2 * hold - held if held < 2 * hold else max(hold, int(held * _GROWTH))

    async def scan_arrived(self) -> None:
        """Settle all that has arrived but for what a `hold` function wants kept."""
        if callable(self._hold):
            for text in self.texts.values():
                if waiting := text.original(text.settled, text.size):
                    await text.settle(text.size - max(self._hold(waiting), 0), visible=text.size)

    async def scan_rest(self) -> None:
        for text in self.texts.values():
            await text.settle_all()

    def release(self) -> Iterator[tuple[Event, bool]]:
        """Yield each event that may go, and whether its text has changed.

        A piece of text is empty if it lay wholly inside a match that began before it.
        """
        while self._queue:
            head = self._queue[0]
            if isinstance(head, _Run):
                if (end := min(head.end, head.text.settled)) > head.start:
                    yield self._take(head, end)
                if head.start < head.end:
                    return
                if head is self._growing:
                    self._growing = None
            elif isinstance(head, _PartStart):
                self._item = head.item
            else:
                yield head, False
            self._queue.popleft()

    def _begin_run(self, source: ReasoningSource | None, item: str | None) -> _Run:
        if source not in self.texts:
            self.texts[source] = HeldText(self._matcher, self._longest)
        text = self.texts[source]
        if text is not self._latest:
            text.begin_part()
        if item is not None:
            self._queue.append(_PartStart(item))
        run = _Run(text, source, text.size, text.size, self._received - text.size)
        self._queue.append(run)
        self._growing, self._latest = run, text
        return run

    def _take(self, run: _Run, end: int) -> tuple[Event, bool]:
        piece = run.text.rewritten(run.start, end)
        changed = piece != run.text.original(run.start, end)
        run.start = end
        if run.source is not None:
            return Reasoning(piece, source=run.source), changed
        event: Text = text_event(piece, self._item)
        if piece:
            self._item = None
        return event, changed
