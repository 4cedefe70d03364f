"""Makes an answer's events and its completion, from what an API's reader says it has read."""

import json
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import groupby
from typing import Any

from svir.core.errors import ConfigError, ProtocolError, ResponseLimitError
from svir.core.model.completion import Completion, FinishReason, Timing, Usage
from svir.core.model.estimates import CHARACTERS_PER_TOKEN
from svir.core.model.events import REFUSAL, Event, Progress, Signature, ToolCallDelta
from svir.core.model.limits import Limits
from svir.core.model.parts import (
    Citation,
    Native,
    Opaque,
    Part,
    Reasoning,
    ReasoningSource,
    Text,
    ToolCall,
    is_signed,
    text_event,
)
from svir.core.model.values import EMPTY, FrozenDict, Json, frozen_object
from svir.core.wire.common.citations import citation_of
from svir.core.wire.common.surrogates import Joiner, repair_surrogates
from svir.core.wire.read.emulation import ArgumentFilter, Emulation, TextFilter
from svir.core.wire.read.think import ThinkMode, ThinkSplitter


@dataclass(eq=False, slots=True)
class Draft:
    """A part that is still growing: reasoning if it has a source, and otherwise text."""

    source: ReasoningSource | None = None
    pieces: list[str] = field(default_factory=list)
    opaque: Json | None = None
    citations: tuple[Citation, ...] = ()
    native: Native | None = None
    item: str = ""  # What its first event tells a relay: see `Text._item`.
    announced: bool = False  # Its `Signature` has been emitted.


@dataclass(eq=False, slots=True)
class CallDraft(Draft):
    index: int = 0
    id: str = ""
    name: str = ""


class CompletionBuilder:
    def __init__(
        self,
        emit: Callable[[Event], None],
        *,
        api: str,
        provider: str,
        think: ThinkMode,
        limits: Limits,
        emulation: Emulation | None = None,
    ) -> None:
        self.limits = limits
        self.id: str | None = None
        self.model: str | None = None
        self._usage: Usage | Callable[[], Usage] | None = None
        self.extra: Json = {}
        self.is_whole = False
        self.calls: list[CallDraft] = []
        self.now = 0.0  # When the bytes in hand came, in seconds from the headers.
        self.cut: Completion | None = None  # The answer up to an emulated stop sequence.
        emulation = emulation or Emulation()
        self._tool_names = emulation.tool_names
        self._filter = TextFilter(emulation) if emulation.stop or emulation.wrapper else None
        renamed = emulation.argument_names
        self._argument_filter = ArgumentFilter(renamed) if renamed else None
        self._emit = emit
        self._origin = api, provider
        self._think = ThinkSplitter(think)
        self._drafts: list[Draft] = []
        self._last: Draft | None = None
        self._joiner: Joiner | None = None
        self._first_token: float | None = None
        self._last_token = 0.0

    @property
    def usage(self) -> Usage | None:
        if callable(self._usage):
            self._usage = self._usage()
        return self._usage

    @usage.setter
    def usage(self, usage: Usage | None) -> None:
        self._usage = usage

    def report_usage(self, read: Callable[[], Usage]) -> None:
        """Report usage lazily, for an API that sends it with every token."""
        self._usage = read

    def made_up_id(self, call: CallDraft, content: str) -> str:
        return "call_" + sha256(f"{(self.id, call.index, content)!a}".encode()).hexdigest()[:24]

    def hold_events(self) -> list[Event]:
        """From now on, put events in the returned list instead of emitting them."""
        held: list[Event] = []
        if self.cut is None:
            self._emit = held.append
        return held

    def expect_surrogates(self) -> None:
        self._joiner = self._joiner or Joiner()

    def text(self, piece: str) -> None:
        if self._joiner is not None:
            piece = self._joiner.join(None, piece)
        if not self._think.passes(piece):
            self._show_runs(self._think.split(piece))
        elif self._filter is not None:
            self._show_filtered(self._filter.feed(piece))
        elif piece:
            self._show(piece, None)

    def reasoning(self, piece: str, source: ReasoningSource, draft: Draft | None = None) -> None:
        self._think.reasoning_came_apart()
        if self._joiner is not None:
            piece = self._joiner.join(draft or source, piece)
        if piece:
            self._show(piece, source, draft)

    def open(self, source: ReasoningSource | None = None) -> Draft:
        """Begin a part that may be given opaque data, and so must keep its place and its bounds."""
        self._flush()
        return self._add(Draft(source))

    def reserve(self) -> Draft:
        """Keep a place for a native part, which is emitted only once it is whole."""
        draft, self._last = self.open(), None
        return draft

    def native(self, draft: Draft, data: Json) -> None:
        api, provider = self._origin
        draft.native = Native(api, self._frozen(data), provider=provider)
        self._emit(draft.native)

    def cite(self, citations: list[Any], draft: Draft | None = None) -> None:
        """Add citations to a text that has been shown: the given one, or else the last."""
        self._flush()
        texts = (
            d for d in reversed(self._drafts) if d.pieces and type(d) is Draft and not d.source
        )
        if draft := draft if draft and draft.pieces else next(texts, None):
            cited = [
                citation_of(self._opaque(each)) for each in citations if isinstance(each, dict)
            ]
            draft.citations += tuple(cited)
            for citation in cited:
                self._emit(citation)

    def sign(self, draft: Draft) -> None:
        """Emit a part's `Signature`, now that the part and its opaque data are whole."""
        if draft.opaque and not draft.announced:
            self._flush()
            draft.announced = True
            self._emit(Signature(self._opaque(draft.opaque)))

    def is_signed(self, draft: Draft) -> bool:
        return bool(draft.opaque and is_signed(self._opaque(draft.opaque)))

    def keepable(self, fields: Mapping[str, Any]) -> FrozenDict:
        """Return the fields that are set and are sound JSON, so that `extra` never fails a call."""
        kept = {}
        for name, value in fields.items():
            if type(value) is int or (type(value) is str and value.isascii()):
                kept[name] = value
            elif value is not None and value != {}:
                with suppress(ProtocolError):
                    kept |= self._frozen({name: value})
        return FrozenDict(kept) if kept else EMPTY

    @property
    def tokens_received(self) -> int:
        """An estimate, in which a piece is at least one token."""
        pieces = [piece for draft in self._drafts for piece in draft.pieces]
        return max(len(pieces), sum(map(len, pieces)) // CHARACTERS_PER_TOKEN)

    @property
    def natives(self) -> list[Native]:
        return [draft.native for draft in self._drafts if draft.native]

    @property
    def is_empty(self) -> bool:
        return not self._drafts

    def is_last(self, draft: Draft) -> bool:
        return draft is self._last

    def reasoning_part(self) -> Draft:
        """The reasoning that came last, or else a part with no text, before all others."""
        for draft in reversed(self._drafts):
            if draft.source not in (None, ReasoningSource.THINK):
                return draft
        self._drafts.insert(0, draft := Draft(ReasoningSource.REASONING))
        return draft

    def open_call(self) -> CallDraft:
        if len(self.calls) >= self.limits.tool_calls:
            raise ResponseLimitError(
                f"The answer has more than {self.limits.tool_calls} tool calls. If that is "
                "expected, raise Limits(tool_calls=…)."
            )
        self._flush()
        self.calls.append(call := CallDraft(index=len(self.calls)))
        self._add(call)
        return call

    def call(
        self, call: CallDraft, arguments: str, *, id: str | None = None, name: str | None = None
    ) -> None:
        if self._joiner is not None:
            arguments = self._joiner.join(call, arguments)
            id, name = id and repair_surrogates(id), name and repair_surrogates(name)
        call.id, call.name = call.id or id or "", call.name or name or ""
        if arguments:
            call.pieces.append(arguments)
        if self._argument_filter is not None:
            arguments = self._argument_filter.feed(call.index, arguments)
        if arguments or id or name:
            self._emit(
                ToolCallDelta(
                    index=call.index,
                    id=id or None,
                    name=self._tool_names.get(name, name) if name else None,
                    arguments=arguments,
                    _item=call.item,
                )
            )

    def progress(self, activity: str, item: str | None = None) -> None:
        self._emit(Progress(repair_surrogates(activity), _item=item))

    def refusal(self, piece: str) -> None:
        if self._last is None or self._last.item != REFUSAL:
            self.open().item = REFUSAL
        self.text(piece)

    def finish(self, reason: FinishReason, raw: str | None, *, paused: bool = False) -> Completion:
        self._flush()
        if reason is FinishReason.STOP and self._think.never_began:
            self._take_thinking_for_text()
        if self._joiner is not None:
            self._flush_unpaired_surrogates(self._joiner)
        self.is_whole = True
        return self._completion(reason, raw, paused)

    def _completion(self, reason: FinishReason, raw: str | None, paused: bool) -> Completion:
        if reason in (FinishReason.STOP, FinishReason.TOOL_CALLS) and self.calls:
            reason = FinishReason.TOOL_CALLS
        elif reason is FinishReason.TOOL_CALLS:
            reason = FinishReason.OTHER
        return Completion(
            parts=self._parts(with_calls=reason is FinishReason.TOOL_CALLS),
            finish=reason,
            usage=self.usage,
            timing=self._timing(),
            id=repair_surrogates(self.id) if self.id else None,
            model=repair_surrogates(self.model) if self.model else None,
            raw_finish=raw and repair_surrogates(raw),
            paused=paused,
            extra=self.keepable(self.extra),
        )

    def _add(self, draft: Draft) -> Draft:
        self._drafts.append(draft)
        self._last = None if isinstance(draft, CallDraft) else draft
        return draft

    def _show(self, piece: str, source: ReasoningSource | None, draft: Draft | None = None) -> None:
        if draft is None:
            draft = self._last
            if draft is None or draft.source is not source:
                draft = self._add(Draft(source))
        if source is None:
            self._emit(text_event(piece, None if draft.pieces else draft.item))
        else:
            self._emit(Reasoning(piece, source=source))
        draft.pieces.append(piece)
        self._last_token = self.now
        if self._first_token is None:
            self._first_token = self.now

    def _show_runs(self, runs: list[tuple[bool, str]]) -> None:
        for thinking, run in runs:
            if thinking or self._filter is None:
                self._show(run, ReasoningSource.THINK if thinking else None)
            else:
                self._show_filtered(self._filter.feed(run))

    def _flush(self) -> None:
        """Show the text that was held back, because its part has ended."""
        self._show_runs(self._think.flush())
        if self._filter is not None:
            self._show_filtered(self._filter.flush())

    def _show_filtered(self, text: str) -> None:
        """At a stop sequence the answer is fixed, and nothing that is read later is emitted."""
        if text:
            self._show(text, None)
        if self.cut is None and self._filter and (stop := self._filter.stopped_at):
            done = self._completion(
                FinishReason.STOP, None if self.calls else "stop_sequence", False
            )
            self.cut = done.replace(usage=None, extra={"stop_sequence": stop})
            self._emit = lambda event: None

    def _take_thinking_for_text(self) -> None:
        """The template may have opened the tag, but a model that ends inside it did not think."""
        for draft in self._drafts:
            if draft.source is ReasoningSource.THINK and not self.calls:
                text, draft.source, draft.pieces = "".join(draft.pieces), None, []
                self._show(text, None, draft)

    def _flush_unpaired_surrogates(self, joiner: Joiner) -> None:
        for source in (None, *ReasoningSource):
            if piece := joiner.give_up(source):
                self._show(piece, source)
        for draft in self._drafts:
            if (piece := joiner.give_up(draft)) and isinstance(draft, CallDraft):
                self.call(draft, piece)
            elif piece:
                self._show(piece, draft.source, draft)

    def _timing(self) -> Timing | None:
        if self._first_token is None:
            return None
        return Timing(
            first_token=round(self._first_token, 3), last_token=round(self._last_token, 3)
        )

    def _parts(self, *, with_calls: bool) -> list[Part]:
        kept = [
            draft
            for draft in self._drafts
            if (with_calls if isinstance(draft, CallDraft) else self._has_content(draft))
        ]
        return [self._part(list(group)) for _, group in groupby(kept, _joins_with)]

    def _has_content(self, draft: Draft) -> bool:
        is_opaque_reasoning = draft.source and draft.opaque
        return bool(draft.pieces or draft.native or is_opaque_reasoning or self.is_signed(draft))

    def _part(self, drafts: list[Draft]) -> Part:
        first = drafts[0]
        if first.native:
            return first.native
        text = "".join(["".join(draft.pieces) for draft in drafts])
        opaque = self._opaque(first.opaque) if first.opaque else None
        if not isinstance(first, CallDraft):
            if first.source is None:
                return Text(text, opaque=opaque, citations=first.citations)
            return Reasoning(text, source=first.source, opaque=opaque)
        if not first.name:
            raise nameless_call()
        name = repair_surrogates(first.name)
        id = first.id or self.made_up_id(first, name + text)
        name = self._tool_names.get(name, name)
        if self._argument_filter is not None:
            text = self._argument_filter.restored(text)
        return ToolCall(id=id, name=name, arguments=text, opaque=opaque)

    def _opaque(self, data: Json) -> Opaque:
        api, provider = self._origin
        return Opaque(api=api, provider=provider, data=self._frozen(data))

    def _frozen(self, data: Json) -> FrozenDict:
        try:
            if self._joiner is not None:
                data = json.loads(repair_surrogates(json.dumps(data, ensure_ascii=False)))
            return frozen_object(data, "data")
        except (ConfigError, RecursionError) as error:
            raise ProtocolError("The server sent data of its own that cannot be kept.") from error


def _joins_with(draft: Draft) -> Hashable:
    """Neighbouring drafts for which this is equal become one part."""
    is_apart = draft.opaque or draft.citations or draft.native or isinstance(draft, CallDraft)
    return draft if is_apart else draft.source


def nameless_call() -> ProtocolError:
    return ProtocolError("The server sent a tool call and never said which tool it calls.")
