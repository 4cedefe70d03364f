"""The output items of a response, each read from whichever of its events a server cares to send."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

from svir.core.errors import UnsupportedError
from svir.core.model.events import REFUSAL
from svir.core.model.parts import ReasoningSource
from svir.core.model.values import Json
from svir.core.wire.common import custom_tools
from svir.core.wire.common.fields import only_set
from svir.core.wire.common.surrogates import repair_surrogates
from svir.core.wire.read.builder import CallDraft, CompletionBuilder, Draft
from svir.core.wire.read.reader import as_arguments

MESSAGE, REASONING, CALL = "message", "reasoning", "function_call"

# Each kind of text, by the name in its events and parts, with the kind of item that it is in.
TEXTS = {
    "output_text": MESSAGE,
    "refusal": MESSAGE,
    "summary_text": REASONING,
    "reasoning_text": REASONING,
}
_SOURCES = {
    "summary_text": ReasoningSource.SUMMARY,
    "reasoning_text": ReasoningSource.REASONING_TEXT,
}
_CUSTOM_CALL = "custom_tool_call"
_CALLS_FOR_THE_CLIENT = (_CUSTOM_CALL, "computer_call", "local_shell_call", "apply_patch_call")


@dataclass(eq=False, slots=True)
class Item:
    """`parts` has the drafts of a message's content by index. Citations count from each's start."""

    kind: str
    draft: Draft
    parts: dict[int, Draft] = field(default_factory=dict)
    streamed: set[str] = field(default_factory=set)
    shown: set[str] = field(default_factory=set)
    is_done: bool = False


class Items:
    def __init__(self, builder: CompletionBuilder) -> None:
        self.refused = False
        self.logprobs: list[Json] = []
        self._builder = builder
        self._known: dict[tuple[str, object], Item] = {}
        self._reasoned = False

    def find(self, kind: str, index: object, *ids: object) -> Item:
        """The item that an event is about. Some servers give no index, and some change the id."""
        for key in (index,) if type(index) is int else (*ids, None):
            if isinstance(key, int | str | None) and (item := self._known.get((kind, key))):
                return item
        return self._open(kind, index, *ids)

    def added(self, index: object, body: Json) -> None:
        kind = _kind_of(body)
        if body.get("type") in _CALLS_FOR_THE_CLIENT and not body.get("call_id"):
            raise UnsupportedError(f"The model made a {body['type']} with no id to answer it by.")
        item = self._open(kind, index, body.get("id"), body.get("call_id"))
        item.draft.item = repair_surrogates(_string(body, "id") or "")
        self._name_call(item, body)
        if kind not in (MESSAGE, CALL):
            self._builder.progress(kind.removesuffix("_call"), item.draft.item)

    def reach_part(self, item: Item, index: object) -> None:
        if type(index) is int and index not in item.parts:
            item.parts[index] = self._builder.open()

    def custom_input(self, item: Item, piece: str) -> None:
        opening = "" if item.draft.pieces else custom_tools.OPENING
        self.arguments(item, opening + custom_tools.escaped(piece))

    def text(self, item: Item, kind: str, piece: str) -> None:
        item.shown.add(kind)
        if source := _SOURCES.get(kind):
            if not item.draft.pieces:
                item.draft.source = source
            own = item.draft if item.draft.source is source else None
            self._builder.reasoning(piece, source, own)
        else:
            if kind == "refusal":
                self.refused, item.draft.item = True, REFUSAL
            self._builder.text(piece)

    def arguments(self, item: Item, piece: str) -> None:
        assert isinstance(item.draft, CallDraft)
        self._builder.call(item.draft, piece)

    def whole_arguments(self, item: Item, value: object) -> None:
        if not (arguments := as_arguments(value)):
            return
        if not arguments.startswith(so_far := "".join(item.draft.pieces)):
            item.draft.pieces.clear()
            so_far = ""
        self.arguments(item, arguments[len(so_far) :])

    def done(self, index: object, body: Json) -> None:
        kind = _kind_of(body)
        item = self._call_named(body, index)
        item = item or self.find(kind, index, body.get("id"), body.get("call_id"))
        if kind not in (MESSAGE, REASONING, CALL):
            if item.is_done:  # Only its `done` event came, so another item of its kind was found.
                item = self._open(kind, index, body.get("id"))
            if body.get("status") != "incomplete":
                self._builder.native(item.draft, body)
        elif kind == CALL:
            self._name_call(item, body)
            self.whole_arguments(item, _arguments_in(body))
            self._keep(item, body)
        else:
            self._show_unseen(item, body)
            self._keep(item, body)
        item.is_done = True

    def fill_in(self, output: list[Json]) -> None:
        """Read what came only in the final output. Its ids need not be those of the events."""
        known = list(dict.fromkeys(self._known.values()))
        seen = {item.kind for item in known if item.shown or item.draft.opaque or item.draft.native}
        unfinished = deque(i for i in known if i.kind == MESSAGE and i.shown and not i.is_done)
        # Some servers give several calls one id, or none. So a body is matched only with the calls
        # that came before this output, and its arguments are used only if its id is its own.
        earlier, had_calls = [*map(self._call_named, output)], bool(self._builder.calls)
        bodies_of = Counter(earlier)
        for body, item in zip(output, earlier, strict=True):
            kind = _kind_of(body)
            if item is not None:
                if bodies_of[item] == 1:
                    self.whole_arguments(item, _arguments_in(body))
            elif kind == CALL and body.get("call_id") is None and had_calls:
                continue
            elif kind == CALL or kind not in seen:
                self.added(None, body)
                self.done(None, body)
            elif kind == MESSAGE and unfinished:
                self._keep(unfinished.popleft(), body)

    def _open(self, kind: str, *keys: object) -> Item:
        if kind == CALL:
            item = Item(kind, self._builder.open_call())
        elif kind in (MESSAGE, REASONING):
            source = ReasoningSource.SUMMARY if kind == REASONING else None
            item = Item(kind, self._builder.open(source))
            item.parts[0] = item.draft
        else:
            item = Item(kind, self._builder.reserve())
        for key in (*keys, None):
            if isinstance(key, int | str | None):
                self._known[kind, key] = item
        return item

    def _call_named(self, body: Json, index: object = None) -> Item | None:
        call_id = body.get("call_id")
        if _kind_of(body) != CALL or not isinstance(call_id, str):
            return None
        item = self._known.get((CALL, index)) if type(index) is int else None
        if item and isinstance(item.draft, CallDraft) and item.draft.id == call_id:
            return item
        return self._known.get((CALL, call_id))

    def _name_call(self, item: Item, body: Json) -> None:
        if isinstance(call := item.draft, CallDraft):
            id, name = _string(body, "call_id"), _string(body, "name")
            if id:
                self._known[CALL, id] = item
            self._builder.call(
                call, "", id=None if call.id else id, name=None if call.name else name
            )

    def _show_unseen(self, item: Item, body: Json) -> None:
        seen = set(item.shown)
        parts = *_objects(body.get("summary")), *_objects(body.get("content"))
        for index, part in enumerate(parts):
            kind = str(part.get("type"))
            text = _string(part, "text") or _string(part, "refusal")
            if text and TEXTS.get(kind) == item.kind and kind not in seen:
                if item.kind == MESSAGE:
                    self.reach_part(item, index)
                self.text(item, kind, text)

    def _keep(self, item: Item, body: Json) -> None:
        """Keep what the next turn must send back."""
        id = body.get("id") if self._reasoned else None
        if item.kind == CALL:
            custom = body.get("type") == _CUSTOM_CALL or None
            item.draft.opaque = only_set(id=id, namespace=body.get("namespace"), custom=custom)
        elif item.kind == MESSAGE:
            if not item.is_done or len(item.parts) == 1:
                opaque = only_set(id=id, phase=body.get("phase"))
                for draft in item.parts.values():
                    draft.opaque = opaque
            for index, part in enumerate(() if item.is_done else _objects(body.get("content"))):
                self.logprobs += _objects(part.get("logprobs"))
                if citations := _objects(part.get("annotations")):
                    self._builder.cite(citations, item.parts.get(index))
        elif body.get("encrypted_content"):
            self._reasoned = True
            kept = {name: value for name, value in body.items() if value and name != "status"}
            item.draft.opaque = {"item": kept | {"summary": body.get("summary") or []}}
        self._builder.sign(item.draft)


def _kind_of(body: Json) -> str:
    return CALL if body.get("type") == _CUSTOM_CALL else str(body.get("type"))


def _arguments_in(body: Json) -> object:
    if body.get("type") == _CUSTOM_CALL:
        return custom_tools.as_arguments(_string(body, "input") or "")
    return body.get("arguments")


def _string(body: Json, key: str) -> str | None:
    value = body.get(key)
    return value if isinstance(value, str) else None


def _objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
