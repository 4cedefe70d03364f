"""The time in which a model may have been reasoning without showing it.

A vendor bills hidden reasoning, but reports it only at the end. So a caller that leaves just before
the end would get it for nothing, unless the pauses in the answer were charged.
"""

from collections.abc import Callable, Reversible

from svir.core.model.estimates import Received
from svir.core.model.events import Event, ToolCallDelta
from svir.core.model.parts import Text

_SHORTEST_SECONDS = 1.0
_TOKENS_PER_SECOND = 200


class Pauses:
    """Adds up the stretches of over a second in which an answer had no text and no call."""

    __slots__ = ("_began", "_last_event", "_last_piece_at", "_now", "_shown", "_tokens")

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._began = self._last_piece_at = now()  # Of the present stretch.
        self._last_event: Event | None = None
        self._shown: Received | None = None  # The reasoning that came in the present stretch.
        self._tokens = 0

    def saw(self, unread: Reversible[Event]) -> None:
        """Look at the newest events. This runs for each chunk, so it stops at the first text."""
        now, seen = self._now(), self._last_event
        self._last_event = next(reversed(unread))
        for event in reversed(unread):
            if event is seen:
                return
            self._last_piece_at = now
            if type(event) is Text or type(event) is ToolCallDelta:
                if now - self._began > _SHORTEST_SECONDS:
                    self._tokens = self.tokens
                self._began, self._shown = now, None
                return
            self._shown = self._shown or Received()
            self._shown.add(event)

    def skip(self, seconds: float) -> None:
        """Leave out time in which the source was waiting for a slow reader."""
        self._began += seconds
        self._last_piece_at += seconds
        self._last_event = None

    @property
    def tokens(self) -> int:
        """What the model may have written in the pauses, beyond the reasoning that it showed."""
        if (seconds := self._last_piece_at - self._began) <= _SHORTEST_SECONDS:
            return self._tokens
        shown = self._shown.tokens if self._shown else 0
        return self._tokens + max(round(seconds * _TOKENS_PER_SECOND) - shown, 0)
