"""The answers that `check_layer` sends through a layer, and how it compares what comes out."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from svir import (
    Completion,
    Event,
    Progress,
    Reasoning,
    ReasoningSource,
    Text,
    ToolCall,
    ToolCallDelta,
    Usage,
)
from svir.core.model.events import deltas_of

PLAIN_ANSWER = Completion(
    parts=["High tide at noon."], finish="stop", usage=Usage(input=5, output=4)
)

# The text is longer than most layers hold back. It starts with a space and stops in the middle of
# a sentence, to catch a layer that trims it, or that waits for a delimiter and never flushes.
RICH_ANSWER = Completion(
    parts=[
        Reasoning("The tables will say.\nCheck the wind too", source=ReasoningSource.THINKING),
        Text(
            " High tide at Brest is at noon.\n\n"
            + "The water (la marée 🌊) rises for six hours,  and then it falls for six.\n" * 4
            + "I will look up the rest"
        ),
        ToolCall(id="call_1", name="high_tide", arguments='{"port": "Brest", "days": 2}'),
        ToolCall(id="call_2", name="wind", arguments='{"port": "Bénodet"}'),
    ],
    finish="tool_calls",
    usage=Usage(input=25, output=90, total=115, reasoning=10, cache_read=8, cache_write=4),
)

Splitter = Callable[[str], Iterable[str]]


def whole(text: str) -> list[str]:
    return [text]


def by_word(text: str) -> list[str]:
    """Split off the first two words. A few pieces are enough, and keep the many trials quick."""
    return re.split(r"(?<=\S)(?=\s)", text, maxsplit=2)


def by_character(text: str) -> list[str]:
    return list(text)


def events_of(answer: Completion, split: Splitter) -> list[Event]:
    """Return the events that come before the answer's `Completed`. There is always at least one."""
    events = [piece for event in deltas_of(answer) for piece in _split_event(event, split)]
    return events or [Progress("reasoning")]


def _split_event(event: Event, split: Splitter) -> Iterator[Event]:
    if isinstance(event, Text):
        first, *rest = split(event.text)
        yield replace(event, text=first)
        yield from map(Text, rest)
    elif isinstance(event, Reasoning):
        yield from (replace(event, text=piece) for piece in split(event.text))
    elif isinstance(event, ToolCallDelta) and event.arguments:
        first, *rest = split(event.arguments)
        yield replace(event, arguments=first)
        yield from (ToolCallDelta(index=event.index, arguments=piece) for piece in rest)
    else:
        yield event


@dataclass(frozen=True)
class Received:
    """Everything that a caller got from a stream that it read to the end."""

    events: list[Event]
    completion: Completion

    @property
    def streamed_text(self) -> str:
        return "".join(event.text for event in self.events if isinstance(event, Text))

    def contents(self) -> dict[str, object]:
        """Return what a layer must keep, by name, in a form that ignores where pieces are split."""
        done = self.completion
        reasoning = "".join(event.text for event in self.events if isinstance(event, Reasoning))
        signed = (part for part in done.parts if isinstance(part, Reasoning | ToolCall))
        return {
            "the text": done.text,
            "the reasoning": done.reasoning,
            "the streamed reasoning": reasoning,
            "the tool calls": [(call.id, call.name, call.arguments) for call in done.calls],
            "the streamed tool calls": self._streamed_calls(),
            "the signatures": [part.opaque for part in signed if part.opaque],
            "the usage": done.usage,
        }

    def _streamed_calls(self) -> list[tuple[str, str, str]]:
        calls: dict[int, tuple[str, str, str]] = {}
        for piece in self.events:
            if isinstance(piece, ToolCallDelta):
                id, name, arguments = calls.get(piece.index, ("", "", ""))
                calls[piece.index] = piece.id or id, piece.name or name, arguments + piece.arguments
        return [calls[index] for index in sorted(calls)]
