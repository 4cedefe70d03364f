"""Users' async generators as the sources of channels. None is ever run ahead of its reader."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TypeVar

from svir.core.errors import ConfigError, TruncatedStreamError
from svir.core.model.completion import Completion
from svir.core.model.events import REFUSAL, Completed, Event
from svir.core.model.parts import (
    Citation,
    Native,
    Part,
    Reasoning,
    Text,
    ToolCall,
    is_signed,
    text_event,
)
from svir.core.notes import note
from svir.core.stream.sink import Sink

T = TypeVar("T")

# The fields of a reply that are known to hold none of its text.
FIELDS_WITHOUT_TEXT = frozenset({
    "service_tier", "system_fingerprint", "provider", "native_finish_reason", "container", "status",
    "prompt_cache_retention", "prompt_cache_key", "safety_identifier", "truncation", "reasoning",
    "prompt_filter_results", "content_filter_results", "timings", "tool_usage", "stop_sequence",
})  # fmt: skip


async def relay(
    events: AsyncIterable[Event], sink: Sink, *, to_its_end: bool = False
) -> Completion:
    async with _closing(events) as iterator:
        async for event in iterator:
            if isinstance(event, Completed):
                if to_its_end:  # Code after a transform's loop may still refuse the answer.
                    await anext(iterator, None)
                return event.completion
            if not isinstance(event, Event):
                raise ConfigError(f"A stream takes events, not {type(event).__name__}.")
            if not isinstance(event, Text | Reasoning) or event.text:
                await _send(sink, event)
    raise TruncatedStreamError(
        "The events ended without a Completed, so the answer is incomplete. "
        "A service or a transform must yield one last."
    )


async def relay_with_text_mapped(
    events: AsyncIterator[Event],
    completion: Callable[[], Awaitable[Completion]],
    rewrite: Callable[[AsyncIterator[str]], AsyncIterable[str]],
    sink: Sink,
) -> Completion:
    # A relay needs the mark on a part's first piece, to tell a refusal and to keep the part's id.
    item: str | None = None

    async def pieces() -> AsyncGenerator[str]:
        nonlocal item
        async for event in events:
            if isinstance(event, Text):
                if event._item is not None and (item is None or event._item == REFUSAL):
                    item = event._item
                yield event.text
            elif not isinstance(event, Completed | Citation | Native):
                await _send(sink, event)

    shown = []
    async with _closing(pieces()) as original, _closing(rewrite(original)) as rewritten:
        async for piece in rewritten:
            if not isinstance(piece, str):
                raise ConfigError(f"map_text's function yields str, not {type(piece).__name__}.")
            if piece:
                shown.append(piece)
                event, item = text_event(piece, item), None
                await _send(sink, event)
        async for _ in original:  # The function may stop early; the calls and the usage follow.
            pass
    return _with_text(_without_echoes(await completion()), "".join(shown))


async def _send(sink: Sink, event: Event) -> None:
    sink.push(event)
    sink.flush()
    await sink.drain()


def _without_echoes(done: Completion) -> Completion:
    """Without whatever could repeat the text that was rewritten."""
    extra = {
        name: value
        for name, value in done.extra.items()
        if name in FIELDS_WITHOUT_TEXT or isinstance(value, int | float)
    }
    dropped = sorted(done.extra.keys() - extra)
    parts: list[Part] = []
    for part in done.parts:
        if isinstance(part, Native):
            dropped.append("native parts")
        elif isinstance(part, Text) and part.citations:
            dropped.append("citations")
            parts.append(replace(part, citations=()))
        else:
            parts.append(part)
    if not dropped:
        return done
    note("dropped", what=", ".join(dict.fromkeys(dropped))[:1000], by="map_text")
    return done.replace(parts=parts, extra=extra)


def _with_text(completion: Completion, text: str) -> Completion:
    parts = completion.parts
    before = [part for part in parts if isinstance(part, Text)]
    others: list[Part] = [part for part in parts if not isinstance(part, Text)]
    if text == completion.text:
        return completion
    if text and len(before) == 1:
        texts = [Text(text, opaque=before[0].opaque)]
    else:  # Gemini signs some of its texts, and takes a signature back on an empty one too.
        signed = [Text("", opaque=each.opaque) for each in before if is_signed(each.opaque)]
        texts = [Text(text), *signed] if text else signed
    first = next(
        (n for n, part in enumerate(parts) if isinstance(part, Text | ToolCall)), len(parts)
    )
    others[first:first] = texts
    return completion.replace(parts=others)


@asynccontextmanager
async def _closing(items: AsyncIterable[T]) -> AsyncIterator[AsyncIterator[T]]:
    if not isinstance(items, AsyncIterable):
        raise ConfigError(f"Expected an async generator, not {type(items).__name__}. Use `yield`.")
    iterator = aiter(items)
    try:
        yield iterator
    finally:
        if hasattr(iterator, "aclose"):
            await iterator.aclose()
