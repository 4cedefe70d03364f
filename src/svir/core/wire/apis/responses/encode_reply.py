"""A reply as the Responses API writes it."""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from svir.core.model.completion import Completion, FinishReason
from svir.core.model.parts import ReasoningSource, data_of
from svir.core.model.stored import encode
from svir.core.model.values import EMPTY, Json
from svir.core.wire.apis.responses.decode_reply import USAGE
from svir.core.wire.apis.responses.encode_request import echo
from svir.core.wire.common import custom_tools
from svir.core.wire.common.fields import mapping, only_set
from svir.core.wire.serve.writer import Block, Failure, Writer, new_id

_INCOMPLETE = {
    FinishReason.LENGTH: "max_output_tokens",
    FinishReason.CONTENT_FILTER: "content_filter",
    FinishReason.REFUSAL: "content_filter",  # Unless its text went out as a refusal part.
    FinishReason.OTHER: None,
}
_OTHER_REASONS = ("max_messages", "steered", "reasoning_deadline_exceeded")
# The SDK's types lack the first, but OpenAI sends it, and Codex compacts when it sees it.
_ERROR_CODES = ("context_length_exceeded", "rate_limit_exceeded")
_PREFIXES = {"text": "msg", "refusal": "msg", "reasoning": "rs", "call": "fc", "native": "item"}
# By the type of a part: the stem of its events, the field with its text, and its own list.
_PARTS = {
    "output_text": ("output_text", "text", "content"),
    "refusal": ("refusal", "refusal", "content"),
    "summary_text": ("reasoning_summary_text", "text", "summary"),
    "reasoning_text": ("reasoning_text", "text", "content"),
}
_TEXT_DELTA = (
    b'event: response.output_text.delta\ndata: {"type":"response.output_text.delta",'
    b'"sequence_number":%d,%b,"delta":%b,"logprobs":[]}\n\n'
)


class ResponsesWriter(Writer):
    """Writes each block as an output item.

    Attributes:
        previous_response_id: The stored response that this one continues, if any.
        store: Whether this response is kept. Both are read each time a response object is written,
            so they may change until the end.
    """

    api, id_prefix = "responses", "resp_"
    previous_response_id: str | None = None
    store: bool = False

    def _event(self, kind: str, **fields: object) -> None:
        if self.streaming:
            kind = kind if kind == "error" else f"response.{kind}"
            self.emit({"type": kind, "sequence_number": next(self._numbers), **fields}, kind)

    def _begin(self) -> None:
        self._numbers = count()
        self._items: dict[int, Json] = {}
        self._response: Json = {
            "id": self.id or new_id(self.id_prefix),
            "object": "response",
            "created_at": self.created,
            "completed_at": None,
            "status": "in_progress",
            "model": self.model,
            "output": [],
            "usage": None,
            "error": None,
            "incomplete_details": None,
            **echo(self.request),
        }
        self._event("created", response=self._response_with())
        self._event("in_progress", response=self._response_with())

    def _response_with(self, **fields: object) -> Json:
        history = {"previous_response_id": self.previous_response_id, "store": self.store}
        return self._response | history | fields

    def _open(self, block: Block) -> None:
        own_id = self._own(block).get("item", {}).get("id") or block.data.get("id")
        block.item_id = own_id or block.item_id or new_id(f"{_PREFIXES[block.kind]}_")
        if not self.streaming:
            return
        self._event(
            "output_item.added", output_index=block.index, item=self._item(block, "in_progress")
        )
        if block.kind == "text":
            self._place_of_text = encode(self._place_of(block))[1:-1]

    def _grow(self, block: Block, piece: str) -> None:
        if not self.streaming:
            return
        if block.kind == "call":
            if not self._is_custom(block):
                place = {"item_id": block.item_id, "output_index": block.index}
                self._event("function_call_arguments.delta", **place, delta=piece)
            return
        if len(block.pieces) == 1:
            self._part_event(block, "added", self._part(block, ""))
        if block.kind == "text":
            self._out.append(
                _TEXT_DELTA % (next(self._numbers), self._place_of_text, encode(piece))
            )
        else:
            self._event(f"{_PARTS[_type_of(block)][0]}.delta", **self._place_of(block), delta=piece)

    def _close(self, block: Block, *, is_whole: bool) -> None:
        item = self._item(block, "completed" if is_whole else "incomplete")
        if not is_whole and block.kind == "call":
            return  # Agents run a call as soon as it is done.
        self._items[block.index] = item
        place = {"item_id": block.item_id, "output_index": block.index}
        if block.kind == "call" and self._is_custom(block):
            self._event("custom_tool_call_input.delta", **place, delta=item["input"])
            self._event("custom_tool_call_input.done", **place, input=item["input"])
        elif block.kind == "call":
            self._event(
                "function_call_arguments.done", **place, name=item["name"], arguments=block.text
            )
        elif block.pieces and self.streaming:
            part, (stem, field, _) = self._part(block, block.text), _PARTS[_type_of(block)]
            for index, each in enumerate(part.get("annotations", ())):
                cited = {"annotation_index": index, "annotation": each}
                self._event("output_text.annotation.added", **self._place_of(block), **cited)
            text: Json = {field: block.text} | ({"logprobs": []} if block.kind == "text" else {})
            self._event(f"{stem}.done", **self._place_of(block), **text)
            self._part_event(block, "done", part)
        self._event("output_item.done", output_index=block.index, item=item)

    def _progress(self, activity: str) -> None:
        self._add(
            block := Block("native", data={"type": f"{activity}_call", "status": "incomplete"})
        )
        self._shut(block, is_whole=False)

    def _end(self, done: Completion) -> None:
        body = self._body(done)
        self._event(body["status"], response=body)

    def _body(self, done: Completion) -> Json:
        incomplete = self._incomplete_details(done)
        calls_are_void = done.finish is not FinishReason.TOOL_CALLS
        output = [
            self._items[block.index]
            for block in self.blocks
            if block.index in self._items and not (block.kind == "call" and calls_are_void)
        ]
        logprobs = done.extra.get("logprobs")
        logprobs = logprobs.get("content") if isinstance(logprobs, dict) else logprobs
        if logprobs and (texts := [b for b in self.blocks if b.kind == "text"]):
            self._items[texts[0].index]["content"][0]["logprobs"] = logprobs
        return self._response_with(
            status="incomplete" if incomplete else "completed",
            completed_at=None if incomplete else self.created,
            incomplete_details=incomplete,
            output=output,
            usage=done.usage and self.report(done.usage, USAGE, ()),
        )

    def _incomplete_details(self, done: Completion) -> Json | None:
        if done.finish is FinishReason.REFUSAL and any(b.kind == "refusal" for b in self.blocks):
            return None
        if done.finish is FinishReason.OTHER and done.raw_finish in _OTHER_REASONS:
            return {"reason": done.raw_finish}
        if done.finish is FinishReason.OTHER and self.verbatim:
            return {"reason": "other"}
        return {"reason": _INCOMPLETE[done.finish]} if done.finish in _INCOMPLETE else None

    def fail(self, failure: Failure) -> None:
        """Write two events: the openai SDK raises on the first, and Codex reads the second."""
        self.begin()
        body = self.error_body(failure)
        error = {"code": failure.code or "server_error", "message": failure.message}
        self._event("error", **error, param=None, **body)
        error["code"] = _error_code(failure)
        self._event("failed", response=self._response_with(status="failed", error=error))

    def _own(self, block: Block) -> Mapping[str, Any]:
        return block.opaque.data if block.opaque and block.opaque.api == self.api else EMPTY

    def _tool(self, call: Block) -> Mapping[str, Any]:
        return self._tool_data.get(call.name, EMPTY)

    def _is_custom(self, call: Block) -> bool:
        tool = self._tool(call)
        return "custom" in tool or mapping(tool.get("native")).get("type") == "custom"

    def _item(self, block: Block, status: str) -> Json:
        own = self._own(block)
        id = block.item_id if self.streaming else own.get("id") or block.item_id
        if block.kind == "native":
            return {"id": id, **block.data}
        if block.kind == "call":
            return {"id": id, "status": status} | self._call_item(block)
        parts = [self._part(block, block.text)] if block.pieces else []
        if block.kind != "reasoning":
            item = only_set(type="message", id=id, role="assistant", phase=own.get("phase"))
            return item | {"status": status, "content": parts}
        item = {"type": "reasoning", "id": id, "summary": []}
        if (
            status != "in_progress"
            and "item" in own
            and (own["item"].get("id") == id or not self.streaming)
        ):
            return item | dict(own["item"])
        item |= {_PARTS[_type_of(block)][2]: parts} if parts else {}
        return item | only_set(
            encrypted_content=None if status == "in_progress" else block.envelope
        )

    def _call_item(self, call: Block) -> Json:
        tool = self._tool(call)
        namespace = self._own(call).get("namespace") or tool.get("namespace", {}).get("name")
        item = only_set(
            call_id=call.call_id, name=tool.get("name") or call.name, namespace=namespace
        )
        if self._is_custom(call):
            return {
                "type": "custom_tool_call",
                **item,
                "input": custom_tools.as_input(call.text) if call.pieces else "",
            }
        return {"type": "function_call", **item, "arguments": call.text}

    def _part(self, block: Block, text: str) -> Json:
        kind = _type_of(block)
        part: Json = {"type": kind, _PARTS[kind][1]: text}
        if block.kind == "text":
            part |= {"annotations": list(self._annotations(block)), "logprobs": []}
        return part

    def _part_event(self, block: Block, step: str, part: Json) -> None:
        stem = "reasoning_summary_part" if _type_of(block) == "summary_text" else "content_part"
        self._event(f"{stem}.{step}", **self._place_of(block), part=part)

    def _place_of(self, block: Block) -> Json:
        index = f"{_PARTS[_type_of(block)][2]}_index"
        return {"item_id": block.item_id, "output_index": block.index, index: 0}

    def _annotations(self, block: Block) -> Iterator[Mapping[str, Any]]:
        length = sum(map(len, block.pieces))
        for each in block.citations:
            if each.opaque and each.opaque.api == self.api:
                yield each.opaque.data
            elif each.url:
                span = {"start_index": 0, "end_index": length}
                own = mapping(data_of(each).get("url_citation"))
                span |= {name: own[name] for name in span if type(own.get(name)) is int}
                yield {"type": "url_citation", "url": each.url, "title": each.title or "", **span}


def _error_code(failure: Failure) -> str:
    """The nearest of the few codes that a failed response may have."""
    if failure.code in _ERROR_CODES:
        return failure.code
    if failure.status == 429:
        return "rate_limit_exceeded"
    return "server_error" if failure.status >= 500 else "invalid_prompt"


def _type_of(block: Block) -> str:
    if block.kind != "reasoning":
        return "output_text" if block.kind == "text" else "refusal"
    return "reasoning_text" if block.source is ReasoningSource.REASONING_TEXT else "summary_text"
