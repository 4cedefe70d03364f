"""Summaries that stand in for dropped turns.

A summary is remembered under a digest of the conversation up to its cut. When the cut moves, the
next summary is made from the latest remembered one and the turns that it does not cover.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from hashlib import sha256
from weakref import WeakValueDictionary

from svir import ConfigError, Message, Request
from svir.layers._helpers import PerProcess
from svir.layers._helpers.offload import run_in_thread_if_long
from svir.layers._helpers.recent import Recent
from svir.layers.fit_context.owner import owner_of
from svir.layers.fit_context.shorten import shorten_any, shortened
from svir.layers.fit_context.turns import ROUNDING, Turns, tokens_of

Summarize = Callable[[Request], Awaitable[str]]
_Locks = WeakValueDictionary[object, asyncio.Lock]

_HEADING = "A summary of the earlier turns, which were left out:\n"
_TOO_LARGE = Message.user("[A turn that was too large to show is left out here.]")
_MAX_BYTES = 16 * 1024 * 1024

is_summarizing: ContextVar[bool] = ContextVar("svir.summarizing", default=False)
"""True within `summarize`, whose own calls must not ask for summaries without end."""


@dataclass(frozen=True, slots=True)
class _Summary:
    """Covers the messages before `cut`, except those that were `pinned` when it was made."""

    messages: tuple[Message, ...] = ()  # One, unless the text was empty or had no room.
    cut: int = 0
    pinned: frozenset[int] = frozenset()


class Summaries:
    """Asks `summarize` for each summary once, and remembers the recent ones."""

    def __init__(self, summarize: Summarize) -> None:
        self._summarize = summarize
        self._known: Recent[_Summary] = Recent(_MAX_BYTES)
        self._locks = PerProcess(_Locks)
        self._waiting: PerProcess[set[object]] = PerProcess(set)

    @property
    def waiting(self) -> int:
        return len(self._waiting.get())

    async def of(self, turns: Turns, cut: int, limit: int, size: int) -> tuple[Message, ...]:
        """The message that stands for what a cut drops, in about `size` tokens at most."""
        waiting = self._waiting.get()
        waiting.add(call := object())
        try:
            return await self._find_or_make(turns, cut, limit, size)
        finally:
            waiting.discard(call)

    async def _find_or_make(
        self, turns: Turns, cut: int, limit: int, size: int
    ) -> tuple[Message, ...]:
        digests = await run_in_thread_if_long(turns.request, lambda: _digests(turns.request, cut))
        # Overlapping calls of one conversation wait for one summary, and do not each pay for it.
        place = asyncio.get_running_loop(), digests[cut]
        async with self._locks.get().setdefault(place, asyncio.Lock()):
            summary = next(filter(None, map(self._known.get, reversed(digests))), _Summary())
            new = {n for n in turns.dropped(cut) if n >= summary.cut or n in summary.pinned}
            # The earlier summary needs room, and as much again is left for the user's instruction.
            batches = _batches(turns, new, limit - 2 * size)
            for places, messages in await run_in_thread_if_long(turns.request, lambda: [*batches]):
                earlier = cut_to(summary.messages, size)
                text = await self._ask(turns.request, [*earlier, *messages])
                new.difference_update(places)
                end = cut if not new else max(places[-1] + 1, summary.cut)
                pinned = frozenset(n for n in (*turns.pinned, *new) if n < end)
                said = (Message.user(_HEADING + text),) if text.strip() else ()
                summary = _Summary(cut_to(said, size), end, pinned)
                weight = 4 * tokens_of(summary.messages) + 64 * len(pinned)
                self._known.put(digests[end], summary, weight)
        return summary.messages

    async def _ask(self, request: Request, messages: list[Message]) -> str:
        token = is_summarizing.set(True)
        try:
            text = await self._summarize(request.detached().replace(messages=messages))
        finally:
            is_summarizing.reset(token)
        if not isinstance(text, str):
            raise ConfigError(f"summarize must return a str, not {type(text).__name__}.")
        return text


def cut_to(messages: tuple[Message, ...], size: int) -> tuple[Message, ...]:
    """A summary within `size` tokens, which is nothing if not even a marker would fit."""
    if tokens_of(messages) <= size:
        return messages
    shorter = shortened(Request("any", messages=messages), size, shorten_any)
    return tuple(shorter.messages) if shorter else ()


def _digests(request: Request, cut: int) -> list[bytes]:
    """For each position up to the cut, a digest of the conversation before it."""
    running = sha256(owner_of(request) + ascii(request.system).encode())
    digests = [running.digest()]
    for message in request.messages[:cut]:
        running.update(message.to_json().encode())
        digests.append(running.digest())
    return digests


def _batches(turns: Turns, new: set[int], limit: int) -> Iterator[tuple[list[int], list[Message]]]:
    """The new turns and their positions, in runs of whole exchanges that each fit in a request."""
    room = limit - turns.request.replace(messages=()).estimate_tokens()
    places: list[int] = []
    messages: list[Message] = []
    free = room
    for exchange in turns.exchanges:
        if not (wanted := [place for place in exchange if place in new]):
            continue
        shown = tuple(turns.at(wanted))
        if (tokens := tokens_of(shown) + ROUNDING) > room:
            shown, tokens = cut_to(shown, room - ROUNDING) or (_TOO_LARGE,), room
        if places and tokens > free:
            yield places, messages
            places, messages, free = [], [], room
        places += wanted
        messages += shown
        free -= tokens
    if places:
        yield places, messages
