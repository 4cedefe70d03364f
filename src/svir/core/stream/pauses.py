"""Measures the time in which a model may have been reasoning without showing it.

A vendor bills hidden reasoning, but reports it only at the end. So a caller that leaves just before
the end would get it for nothing, unless the pauses in the answer were charged.
"""

from collections.abc import Callable, Iterable, Reversible
from functools import partial
from itertools import takewhile
from operator import is_not

from svir.core.model.estimates import Received
from svir.core.model.events import Event, ToolCallDelta
from svir.core.model.parts import Text

_SHORTEST_SECONDS = 1.0
_TOKENS_PER_SECOND = 200


class Pauses:
    """Adds up the stretches of over a second in which an answer had no text and no call.

    Attributes:
        sent_at: When the first stretch began. That is the start of the stream's source, unless
            somebody who knows better when the request was sent has set it.
    """

    __slots__ = (
        "_began", "_first", "_last_event", "_last_piece_at", "_now", "_shown", "_skipped",
        "_tokens", "sent_at",
    )  # fmt: skip

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self.sent_at = self._last_piece_at = now()
        self._skipped = 0.0  # The times here are on a clock that leaves these seconds out.
        self._last_event: Event | None = None
        self._first: tuple[float, int] | None = None  # The first stretch's end and shown reasoning.
        self._began = 0.0  # The start of the present stretch, once the first has ended.
        self._shown: Received | None = None  # The reasoning that came in the present stretch.
        self._tokens = 0  # For the stretches between the first and the present one.

    def saw(self, unread: Reversible[Event]) -> None:
        """Take note of the events that are new since the last call."""
        now, seen, newest = self._now() - self._skipped, self._last_event, next(reversed(unread))
        if newest is seen:
            return
        self._last_event, self._last_piece_at = newest, now
        # This runs for each chunk, and nearly all of them are text that follows text closely.
        is_close = self._first and now - self._began <= _SHORTEST_SECONDS
        if is_close and not _continues_a_stretch(newest):
            self._began, self._shown = now, None
            return
        # Events that came together have no time between them, so only the two ends matter.
        newest_first = [*takewhile(partial(is_not, seen), reversed(unread))]
        last = [*takewhile(_continues_a_stretch, newest_first)]
        if len(last) < len(newest_first):
            self._count_as_shown(takewhile(_continues_a_stretch, reversed(newest_first)))
            self._end_stretch(now)
        self._count_as_shown(reversed(last))

    def _count_as_shown(self, events: Iterable[Event]) -> None:
        for event in events:
            self._shown = self._shown or Received()
            self._shown.add(event)

    def _end_stretch(self, now: float) -> None:
        shown = self._shown.tokens if self._shown else 0
        if self._first is None:
            self._first = now, shown
        else:
            self._tokens += _unseen_tokens(now - self._began, shown)
        self._began, self._shown = now, None

    def skip(self, seconds: float) -> None:
        """Leave out time in which the source waited for a slow reader to take all its events."""
        self._skipped += seconds
        self._last_event = None

    @property
    def tokens(self) -> int:
        """What the model may have written in the pauses, beyond the reasoning that it showed."""
        shown = self._shown.tokens if self._shown else 0
        if self._first is None:
            return _unseen_tokens(self._last_piece_at - self.sent_at, shown)
        first_ended, first_shown = self._first
        first = _unseen_tokens(first_ended - self.sent_at, first_shown)
        return first + self._tokens + _unseen_tokens(self._last_piece_at - self._began, shown)


def _continues_a_stretch(event: Event) -> bool:
    return not event.text if type(event) is Text else type(event) is not ToolCallDelta


def _unseen_tokens(seconds: float, shown: int) -> int:
    return max(tokens_in_a_pause(seconds) - shown, 0)


def tokens_in_a_pause(seconds: float) -> int:
    """Return the tokens that so long a time with no text or call is charged as."""
    return round(seconds * _TOKENS_PER_SECOND) if seconds > _SHORTEST_SECONDS else 0
