"""The `contents` of a Gemini body as messages."""

import re
from base64 import b64encode
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from io import StringIO
from typing import Any

from svir.core.model.attachments import Document, Image, TextFile
from svir.core.model.parts import (
    Native,
    Part,
    Reasoning,
    ReasoningSource,
    Text,
    ToolCall,
    ToolResult,
)
from svir.core.model.stored import encode
from svir.core.wire.apis.gemini.spelling import in_standard_alphabet
from svir.core.wire.apis.gemini.thoughts import Thought, is_packed, unpacked
from svir.core.wire.common.fields import PDF
from svir.core.wire.serve.decoder import Decoder, decoded_base64, is_web_url
from svir.core.wire.serve.node import Node

# What Google documents as the signature of a call that Gemini did not make.
_PLACEHOLDERS = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")
_NOT_SIGNATURES = {*_PLACEHOLDERS, *(b64encode(each.encode()).decode() for each in _PLACEHOLDERS)}
# The ids of svir and of other vendors. Vertex may refuse an id that it did not issue.
_FOREIGN_ID = re.compile(r"call_\w{20}|toolu_|tooluse_|chatcmpl-tool-")
_TEXT_TYPES = ("text/", "application/json")


class Turns:
    """Adds each content to a decoder's messages, and pairs results with their calls."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._made_up = Counter[bytes]()
        self._call_ids: set[str] = set()
        self._unanswered = Counter[str]()
        self._waiting = defaultdict[str, deque[str]](deque)  # The last turn's call ids, by name.
        self._thoughts: list[Thought] = []

    def add_system(self, content: Node) -> None:
        content.take("role", str)
        self._decoder.add_system([self._input(each) for each in content.children("parts")], {})

    def add_user(self, content: Node) -> None:
        results: list[Part] = []
        said: list[Part] = []
        for node in content.children("parts", required=True):
            if node.peek("functionResponse") is not None:
                results.append(self._result(node))
            else:
                said.append(self._input(node))
        opaque = self._decoder.opaque(content)
        if results:
            self._decoder.add("tool", results, None if said else opaque)
        if said or not results:
            self._decoder.add("user", said, opaque)

    def add_model(self, contents: Sequence[Node]) -> None:
        """Neighbouring contents are one turn, since SDKs store each chunk of a stream as one."""
        self._waiting.clear()
        self._unanswered.clear()
        self._thoughts = []
        chunks = [[self._output(node) for node in each.children("parts")] for each in contents]
        parts = list(_joined(chunks))
        if self._thoughts:
            parts = list(self._with_thoughts(parts))
        opaques = [self._decoder.opaque(each) for each in contents]
        self._decoder.add("assistant", parts, next(filter(None, opaques), None))

    def _input(self, node: Node) -> Part:
        decoder = self._decoder
        node.discard("thought", False)
        if node.peek("functionCall") is not None:
            raise node.invalid("functionCall", "can only be in a content with the role model")
        if node.peek("text") is not None:
            return Text(node.take("text", str, True), opaque=decoder.opaque(node))
        if _media_type(node, "inlineData").startswith(("image/", PDF, *_TEXT_TYPES)):
            return self._attachment(node)
        is_image = _media_type(node, "fileData").startswith("image/")
        if is_image and is_web_url(node.peek("fileData", "fileUri")):
            file = node.child("fileData")
            url, media_type = file.take("fileUri", str, True), file.take("mimeType", str)
            return replace(decoder.linked_image(url, node), media_type=media_type)
        return self._native(node)

    def _attachment(self, node: Node) -> Part:
        media_type, blob = _media_type(node, "inlineData"), node.child("inlineData")
        del blob.data["mimeType"]
        data = decoded_base64(in_standard_alphabet(blob.take("data", str, True)), blob, "data")
        if media_type.startswith("image/"):
            return Image(data=data, media_type=media_type, opaque=self._decoder.opaque(node))
        name = blob.take("displayName", str) or ""
        kind = Document if media_type.startswith(PDF) else TextFile
        return kind(name=name, data=data, opaque=self._decoder.opaque(node))

    def _native(self, node: Node) -> Native:
        if not node.rest():
            raise node.invalid(None, "must not be empty")
        self._decoder.screen.part(node)
        return Native(self._decoder.api, node.rest())

    def _output(self, node: Node) -> Part:
        if node.peek("functionResponse") is not None:
            raise node.invalid("functionResponse", "cannot be in a content with the role model")
        if node.peek("functionCall") is not None:
            return self._call(node)
        if node.peek("text") is None and node.rest().keys() - {"thought", "thoughtSignature"}:
            return self._native(node)
        text, is_thought = node.take("text", str) or "", node.take("thought", bool)
        opaque = self._decoder.opaque(node, thought_signature=self._signature(node))
        if is_thought:
            return Reasoning(text, source=ReasoningSource.THINKING, opaque=opaque)
        return Text(text, opaque=opaque)

    def _signature(self, node: Node) -> str | None:
        """Take a part's signature, and return it if it is Gemini's own."""
        signature = node.take("thoughtSignature", str)
        if not signature or signature in _NOT_SIGNATURES:
            return None
        if len(signature) % 4 == 0:
            signature = in_standard_alphabet(signature)
        if not (is_packed(signature) and self._decoder.screen.for_any_upstream):
            return signature
        self._thoughts += unpacked(in_standard_alphabet(signature), node.tally)
        return None

    def _call(self, node: Node) -> ToolCall:
        node.discard("thought", False)
        call = node.child("functionCall")
        name, given_id = call.name("name"), call.take("id", str)
        arguments = encode(call.take("args", dict) or {}).decode()
        id = given_id or self._made_up_id(name, arguments)
        self._call_ids.add(id)
        self._unanswered[id] += 1
        self._waiting[name].append(id)
        signature = self._signature(node)
        is_geminis = given_id and not self._thoughts and not _FOREIGN_ID.match(given_id)
        opaque = self._decoder.opaque(
            node, thought_signature=signature, call_id=given_id if is_geminis else None
        )
        return ToolCall(id=id, name=name, arguments=arguments, opaque=opaque)

    def _made_up_id(self, name: str, content: str) -> str:
        """The same history always gets the same ids, so the upstream's prompt cache matches."""
        digest = sha256(f"{name} {content}".encode()).digest()
        self._made_up[digest] += 1
        return "call_" + sha256(b"%b %d" % (digest, self._made_up[digest])).hexdigest()[:24]

    def _result(self, node: Node) -> ToolResult:
        result = node.child("functionResponse")
        call_id = self._id_of_call(result.take("id", str), result.take("name", str) or "")
        response = result.take("response", dict) or {}
        text = next(iter(response.values())) if response.keys() in ({"output"}, {"error"}) else None
        is_json = not isinstance(text, str)
        attachments = [self._input(each) for each in result.children("parts")]
        if any(isinstance(each, Text) for each in attachments):
            raise result.invalid("parts", "may hold only `inlineData` and `fileData`")
        return ToolResult(
            call_id=call_id,
            content=text if isinstance(text, str) else encode(response).decode(),
            is_error="error" in response and (not is_json or bool(response["error"])),
            attachments=tuple(attachments),
            opaque=self._decoder.opaque(node, response_is_json=is_json or None),
        )

    def _id_of_call(self, id: str | None, name: str) -> str:
        """A result without a known id answers the first unanswered call of the same name."""
        if id not in self._call_ids:
            waiting = self._waiting[name]
            while waiting and self._unanswered[waiting[0]] <= 0:
                waiting.popleft()
            id = waiting.popleft() if waiting else id
        id = id or self._made_up_id(name, "")
        self._unanswered[id] -= 1
        return id

    def _with_thoughts(self, parts: list[Part]) -> Iterator[Part]:
        """Put each thought that travelled in a signature back in its place in the turn."""
        text = StringIO("".join(part.text for part in parts if type(part) is Text), newline="")
        calls = deque(part for part in parts if type(part) is ToolCall)
        have_text = any(thought.text for thought in self._thoughts)
        replaced = (Text, ToolCall, Reasoning) if have_text else (Text, ToolCall)
        yield from (part for part in parts if type(part) not in replaced)
        all_calls = len(calls)
        for thought in self._thoughts:
            wanted = min(max(thought.characters_before - text.tell(), 0), 2**31)
            if piece := text.read(wanted):
                yield Text(piece)
            while calls and all_calls - len(calls) < thought.calls_before:
                yield calls.popleft()
            opaque = self._decoder.opaque(None, signature=thought.envelope)
            yield Reasoning(thought.text, source=ReasoningSource.THINKING, opaque=opaque)
        if piece := text.read():
            yield Text(piece)
        yield from calls


def _media_type(part: Node, name: str) -> str:
    found = part.peek(name, "mimeType")
    return found.strip().lower() if isinstance(found, str) else ""


def _joined(chunks: Iterable[list[Part]]) -> Iterator[Part]:
    """Join the pieces of each text and thought. A piece with a signature is the last of its part.

    Within one content a signed part stays apart, since Google asks for it back as it was sent.
    """
    runs: list[list[Any]] = []
    for chunk in chunks:
        for index, part in enumerate(chunk):
            if not isinstance(part, Text | Reasoning):
                runs.append([part])
            elif part.text or part.opaque:
                before = runs[-1][-1] if runs else None
                goes_on = isinstance(before, type(part)) and not before.opaque
                if goes_on and not (index and part.opaque):
                    runs[-1].append(part)
                else:
                    runs.append([part])
    for run in runs:
        yield replace(run[-1], text="".join(each.text for each in run)) if run[1:] else run[0]
