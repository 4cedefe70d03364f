"""The source of a stream that delivers another stream's answer with its matches replaced."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from svir.core.errors import Error
from svir.core.model.completion import Completion
from svir.core.model.events import Completed, Event, Signature, ToolCallDelta
from svir.core.model.parts import (
    Citation,
    Native,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    is_signed,
)
from svir.core.notes import note
from svir.core.runtime.tracebacks import handles_credentials, linked_errors
from svir.core.stream.event_stream import EventStream, channel_of
from svir.core.stream.rewriting.held_events import HeldEvents, Hold
from svir.core.stream.rewriting.held_text import HeldText
from svir.core.stream.rewriting.matches import Edit, Matcher, edited
from svir.core.stream.rewriting.values import ValueRewriter
from svir.core.stream.sink import Sink, push_all
from svir.core.stream.transforms import FIELDS_WITHOUT_TEXT

# These fields of a reply repeat its text token by token, or in other forms that cannot be scanned.
_TOKEN_FIELDS = re.compile(r"logprobs|token_ids")
_COPYING_FIELDS = re.compile(r"logprobs|token_ids|audio|grounding")

_LARGE_BATCH = 8


class AnswerRewriter:
    """Rewrites one answer: its events, its completion and its error.

    Args:
        everything: Whether to go beyond the text and the calls.
        is_json: Whether the answer's text was asked to be JSON.
    """

    def __init__(self, matcher: Matcher, hold: Hold, *, everything: bool, is_json: bool) -> None:
        self._matcher, self._everything, self._is_json = matcher, everything, is_json
        self._held = HeldEvents(matcher, hold, is_json=is_json)
        self._values = ValueRewriter(matcher)
        self._scans_each_piece = callable(hold)
        self._previous: Event | None = None
        self._reasoning_changed = self._latest_reasoning_changed = False
        self._dropped_signatures: set[Opaque] = set()

    @handles_credentials  # The local variables of these frames hold text that must not go out.
    async def relay(self, stream: EventStream, sink: Sink) -> Completion:
        try:
            done = await self._relay_events(stream, sink)
        except Error as error:
            await self.clean_error(error)
            raise
        await self._held.scan_rest()
        last_events = await self._with_calls_rewritten(await self._released())
        done = await self._completion(done)  # It may still refuse the answer, so it comes first.
        _push(sink, last_events)
        return done

    async def clean_error(self, error: Error) -> None:
        """Redact what the server said, since some servers quote the answer that they gave up on."""
        errors = [each for each in linked_errors(error) if isinstance(each, Error)]
        messages = [(each, each.server_message) for each in errors if self._everything]
        for each, _ in messages:
            each.server_message = None  # The detector may fail.
        for each, said in messages:
            matches = await self._matcher.find(said) if said else ()
            edits = [Edit(start, end, f"[{label}]") for start, end, label in matches]
            each.server_message = said and edited(said, edits)

    # The events

    async def _relay_events(self, stream: EventStream, sink: Sink) -> Completion:
        held, arrived = self._held, channel_of(stream).events
        is_new_batch = True
        async for event in stream:
            if isinstance(event, Completed):
                break
            # With a `hold` function, many pieces that arrived together are scanned together.
            scans_now = self._scans_each_piece and len(arrived) < _LARGE_BATCH
            released: list[Event] = []
            if type(event) is not Text or event.opaque or event.citations:
                self._add(event)
                # With fixed windows there is no scan, but an event that follows no text may go.
                scans_now |= not (self._scans_each_piece or isinstance(event, Reasoning))
            elif scans_now and event.text and await held.lets_through(event.text):
                released, scans_now, self._previous = [event], False, event
            else:
                held.add_piece(event.text, None, event._item)
            while held.has_full_window:
                await held.scan_window()
                _push(sink, await self._released())
                await _let_the_reader_catch_up(sink)
            if scans_now and not held.has_calls:
                await held.scan_arrived()
                released = await self._released()
            if released:
                if is_new_batch:  # Waiting after every piece would double what a piece costs.
                    await _let_the_reader_catch_up(sink)
                _push(sink, released)
            is_new_batch = not arrived
        return await stream.completion()

    def _add(self, event: Event) -> None:
        if isinstance(event, Text):
            self._held.add_piece(event.text, None, event._item)
            for citation in event.citations:
                self._held.add_event(citation)
        elif isinstance(event, Reasoning) and self._everything:
            self._held.add_piece(event.text, event.source, None)
        else:
            self._held.add_event(event)
            return
        if event.opaque:  # A user's service may deliver a whole part as an event.
            self._held.add_event(Signature(event.opaque))

    async def _released(self) -> list[Event]:
        events: list[Event] = []
        for event, changed in self._held.release():
            previous, self._previous = self._previous, event
            follows_reasoning = isinstance(previous, Reasoning)
            if isinstance(event, Reasoning):
                self._reasoning_changed |= changed
                self._latest_reasoning_changed &= follows_reasoning
                self._latest_reasoning_changed |= changed
            if isinstance(event, Text | Reasoning):
                events += [event] if event.text else []
            elif not self._everything:
                events.append(event)
            elif isinstance(event, Citation):
                events.append(await self._values.citation(event))
            elif isinstance(event, Native):
                events.append(await self._values.native(event))
            elif isinstance(event, Signature):
                changed = follows_reasoning and self._latest_reasoning_changed
                # Chat signs all of a turn's reasoning at once, at the end of the answer.
                changed |= self._reasoning_changed and "reasoning_details" in event.opaque.data
                events += [event] if await self._kept(event.opaque, changed=changed) else []
            else:
                events.append(event)
        return events

    async def _kept(self, opaque: Opaque | None, *, changed: bool) -> Opaque | None:
        """Return a part's opaque data, unless it signs changed reasoning or holds a match."""
        if opaque is None or not self._everything:
            return opaque
        is_void = changed or opaque in self._dropped_signatures
        if not is_void and await self._values.opaque(opaque) == opaque:
            return opaque
        if is_signed(opaque):
            self._dropped_signatures.add(opaque)
        return None

    async def _with_calls_rewritten(self, events: list[Event]) -> list[Event]:
        """If a call's arguments change, the first piece that had any gets them all."""
        pieces: dict[int, list[str]] = {}
        for event in events:
            if isinstance(event, ToolCallDelta):
                pieces.setdefault(event.index, []).append(event.arguments)
        unsent: dict[int, str] = {}
        for index, each in pieces.items():
            if (after := await self._values.arguments(before := "".join(each))) != before:
                unsent[index] = after
        result: list[Event] = []
        for event in events:
            if isinstance(event, ToolCallDelta) and event.arguments and event.index in unsent:
                event, unsent[event.index] = replace(event, arguments=unsent[event.index]), ""
                if not (event.arguments or event.id or event.name):
                    continue
            result.append(event)
        return result

    # The completion

    async def _completion(self, done: Completion) -> Completion:
        parts: list[Part] = []
        for part, text in zip(done.parts, await self._texts_of(done.parts), strict=True):
            new = await self._part(part, text)
            if isinstance(new, Text | Reasoning) and new != part and not new.text:
                if is_signed(new.opaque):
                    parts.append(new)
                elif isinstance(new, Text) and parts and isinstance(before := parts[-1], Text):
                    parts[-1] = replace(before, citations=before.citations + new.citations)
            else:
                parts.append(new)
        extra = await self._extra(done.extra)
        dropped = ["signature"] if self._dropped_signatures else []
        if dropped := dropped + sorted(done.extra.keys() - extra):
            note("dropped", what=", ".join(dropped)[:1000], by="rewrite_answer")
        return done.replace(parts=parts, extra=extra) if self._matcher.replacements else done

    async def _texts_of(self, parts: Sequence[Part]) -> list[str]:
        """Return the new text of each part, or "" for a part that has none."""
        texts = [each.text if isinstance(each, Text | Reasoning) else "" for each in parts]
        by_source: dict[Any, list[int]] = {}
        for index, part in enumerate(parts):
            if isinstance(part, Text) or (isinstance(part, Reasoning) and self._everything):
                by_source.setdefault(getattr(part, "source", None), []).append(index)
        for source, indexes in by_source.items():
            held = self._held.texts.get(source)
            if not held or held.original(0, held.size) != "".join(texts[n] for n in indexes):
                # The completion differs from what was streamed, so it needs a scan of its own.
                held = HeldText(self._matcher, 0, is_json=self._is_json and source is None)
                for index in indexes:
                    held.begin_part()
                    held.append(texts[index])
                await held.settle_all()
            start = 0
            for index in indexes:
                end = start + len(texts[index])
                texts[index], start = held.rewritten(start, end), end
        return texts

    async def _part(self, part: Part, text: str) -> Part:
        if isinstance(part, ToolCall):
            arguments = await self._values.arguments(part.arguments)
            opaque = await self._kept(part.opaque, changed=False)
            return replace(part, arguments=arguments, opaque=opaque)
        if not self._everything:
            return replace(part, text=text) if isinstance(part, Text) else part
        if isinstance(part, Text):
            citations = tuple([await self._values.citation(each) for each in part.citations])
            opaque = await self._kept(part.opaque, changed=False)
            return replace(part, text=text, citations=citations, opaque=opaque)
        if isinstance(part, Reasoning):
            opaque = await self._kept(part.opaque, changed=text != part.text)
            return replace(part, text=text, opaque=opaque)
        return await self._values.native(part) if isinstance(part, Native) else part

    async def _extra(self, extra: Mapping[str, Any]) -> dict[str, Any]:
        fields = dict(extra)
        if self._everything:
            for name, value in extra.items():
                has_text = name not in FIELDS_WITHOUT_TEXT and not isinstance(value, int | float)
                if has_text and not _TOKEN_FIELDS.search(name):
                    fields[name] = await self._values.json(value)
        if not self._matcher.replacements:
            return fields
        outdated = _COPYING_FIELDS if self._everything else _TOKEN_FIELDS
        return {name: value for name, value in fields.items() if not outdated.search(name)}


def _push(sink: Sink, events: list[Event]) -> None:
    push_all(sink, events)
    sink.flush()


async def _let_the_reader_catch_up(sink: Sink) -> None:
    if sink.flush():
        await sink.drain()
