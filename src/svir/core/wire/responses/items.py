"""The output items of a response, each read from whichever of its events a server cares to send."""

from dataclasses import dataclass, field
from typing import Any

from svir.core.errors import UnsupportedError
from svir.core.model.parts import ReasoningSource
from svir.core.model.values import Json
from svir.core.wire.builder import CallDraft, CompletionBuilder, Draft
from svir.core.wire.encoding import only_set
from svir.core.wire.reader import as_arguments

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
_CALLS_FOR_THE_CLIENT = (
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "apply_patch_call",
)


@dataclass(eq=False, slots=True)
class Item:
    kind: str
    draft: Draft
    streamed: set[str] = field(default_factory=set)
    shown: set[str] = field(default_factory=set)


class Items:
    def __init__(self, builder: CompletionBuilder) -> None:
        self.refused = False
        self._builder = builder
        self._known: dict[tuple[str, object], Item] = {}
        self._reasoned = False
        self._unfollowed: Json | None = None

    def find(self, kind: str, index: object, *ids: object) -> Item:
        """The item that an event is about. Some servers give no index, and some change the id."""
        for key in (index,) if type(index) is int else (*ids, None):
            if isinstance(key, int | str | None) and (item := self._known.get((kind, key))):
                return item
        return self._open(kind, index, *ids)

    def added(self, index: object, body: Json) -> None:
        kind = str(body.get("type"))
        if kind in _CALLS_FOR_THE_CLIENT:
            raise UnsupportedError(f"The model made a {kind}, and svir reads only function calls.")
        if kind in (MESSAGE, REASONING, CALL):
            item = self._open(kind, index, body.get("id"), body.get("call_id"))
            self._name_call(item, body)
        if kind not in (MESSAGE, CALL):
            self._builder.progress(kind.removesuffix("_call"))

    def text(self, item: Item, kind: str, piece: str) -> None:
        item.shown.add(kind)
        if source := _SOURCES.get(kind):
            if not item.draft.pieces:
                item.draft.source = source
            own = item.draft if item.draft.source is source else None
            self._builder.reasoning(piece, source, own)
        else:
            self.refused |= kind == "refusal"
            self._builder.text(piece)

    def arguments(self, item: Item, piece: str) -> None:
        assert isinstance(item.draft, CallDraft)
        self._builder.call(item.draft, piece)

    def whole_arguments(self, item: Item, value: object) -> None:
        arguments, so_far = as_arguments(value), "".join(item.draft.pieces)
        if arguments and not arguments.startswith(so_far):
            item.draft.pieces.clear()
            so_far = ""
        self.arguments(item, arguments[len(so_far) :])

    def done(self, index: object, body: Json) -> None:
        kind = str(body.get("type"))
        unfollowed, self._unfollowed = self._unfollowed, None
        if kind not in (MESSAGE, REASONING, CALL):
            if unfollowed is not None:
                unfollowed["followed_by"] = body
            return
        item = self._call_named(body) or self.find(kind, index, body.get("id"), body.get("call_id"))
        if kind == CALL:
            self._name_call(item, body)
            self.whole_arguments(item, body.get("arguments"))
        else:
            self._show_unseen(item, body)
        self._keep(item, body)

    def fill_in(self, output: list[Json]) -> None:
        """Read what came only in the final output. Its ids need not be those of the events."""
        seen = {item.kind for item in self._known.values() if item.shown or item.draft.opaque}
        for body in output:
            if body.get("type") == CALL and (item := self._call_named(body)):
                self.whole_arguments(item, body.get("arguments"))
            elif body.get("type") == CALL and body.get("call_id") is None and self._builder.calls:
                continue
            elif body.get("type") == CALL or str(body.get("type")) not in seen:
                self.added(None, body)
                self.done(None, body)

    def _open(self, kind: str, *keys: object) -> Item:
        if kind == CALL:
            item = Item(kind, self._builder.open_call())
        else:
            item = Item(
                kind, self._builder.open(ReasoningSource.SUMMARY if kind == REASONING else None)
            )
        for key in (*keys, None):
            if isinstance(key, int | str | None):
                self._known[kind, key] = item
        return item

    def _call_named(self, body: Json) -> Item | None:
        call_id = body.get("call_id")
        if body.get("type") != CALL or not isinstance(call_id, str):
            return None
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
        for part in (*_objects(body.get("summary")), *_objects(body.get("content"))):
            kind = str(part.get("type"))
            text = _string(part, "text") or _string(part, "refusal")
            if text and TEXTS.get(kind) == item.kind and kind not in seen:
                self.text(item, kind, text)

    def _keep(self, item: Item, body: Json) -> None:
        """Keep what the next turn must send back."""
        if item.kind != REASONING:
            id = body.get("id") if self._reasoned else None
            item.draft.opaque = only_set(
                id=id, phase=body.get("phase"), namespace=body.get("namespace")
            )
        elif body.get("encrypted_content"):
            kept = only_set(
                type=REASONING,
                id=body.get("id"),
                summary=body.get("summary") or [],
                content=body.get("content") or None,
                encrypted_content=body["encrypted_content"],
            )
            self._reasoned = True
            self._unfollowed = item.draft.opaque = {"item": kept}


def _string(body: Json, key: str) -> str | None:
    value = body.get(key)
    return value if isinstance(value, str) else None


def _objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
