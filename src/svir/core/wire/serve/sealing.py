"""Signed data of one API, carried inside the opaque field of another.

The caller can forge what comes back. So an envelope has room only for signatures and ids: a text
within signed data travels as its length, and is taken again from the turn's visible reasoning.
"""

import binascii
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from dataclasses import replace
from io import StringIO
from typing import Any, Literal

import msgspec

from svir.core.model.message import Message, parts_of
from svir.core.model.parts import (
    Opaque,
    Part,
    Reasoning,
    ReasoningSource,
    Text,
    ToolCall,
    data_of,
    is_signed,
)
from svir.core.model.request import Request
from svir.core.wire.serve.tally import Tally

PREFIX = "svir1."
TEXT = ""  # What an envelope is `of` when that is the text before it, rather than a call.

_TEXTS = ("text", "summary")
_LONGEST_ORIGIN = 300  # It is repeated on each call of the turn.
_MOST_SEALED_VALUES = 100_000  # An envelope has about ten.


class _Entry(msgspec.Struct, omit_defaults=True):
    type: str | None = None
    id: str | None = None
    format: str | None = None
    index: int | None = None
    signature: str | None = None
    data: str | None = None
    text: int | None = None
    summary: int | None = None


class _Item(msgspec.Struct, omit_defaults=True):
    encrypted_content: str
    summary: list[_Entry]
    content: list[_Entry] | None = None
    id: str | None = None


class _Signed(msgspec.Struct, omit_defaults=True):
    signature: str | None = None
    redacted: str | None = None
    thought_signature: str | None = None
    field: Literal["content"] | None = None
    extra_content: dict[Literal["google"], dict[Literal["thought_signature"], str]] | None = None
    item: _Item | None = None
    reasoning_details: list[_Entry] | None = None


class _Envelope(msgspec.Struct, array_like=True):
    source: ReasoningSource
    of: str | None
    api: str
    provider: str
    own_ids: bool  # The turn's calls have the ids that their provider gave them.
    signed: _Signed


def seal(opaque: Opaque | None, source: ReasoningSource, of: str | None = None) -> str:
    """Return an envelope. For data that belongs to no reasoning, `of` is a call's id or `TEXT`."""
    data = _with_lengths(opaque.data) if opaque else {}
    if data.get("field") != "content":
        data.pop("field", None)
    try:
        signed = msgspec.convert(data, _Signed)
    except msgspec.ValidationError:
        signed = _Signed()
    origin = (opaque.api, opaque.provider) if opaque else ("", "")
    envelope = _Envelope(source, of, *origin, "call_id" in data, signed)
    return PREFIX + urlsafe_b64encode(msgspec.json.encode(envelope)).decode()


def unsealed(request: Request) -> Request:
    """Return the request with the signed data of each envelope back on the part that it signs."""
    if Reasoning not in map(type, parts_of(request.messages)):
        return request
    tally = Tally(_MOST_SEALED_VALUES)
    messages = [
        _unsealed(each, tally) if each.role == "assistant" else each for each in request.messages
    ]
    parts = parts_of(messages)
    plain = any(type(part) is Reasoning and part.text and not part.opaque for part in parts)
    return request._with_checked(
        messages=tuple(messages), send_reasoning=request.send_reasoning or plain
    )


def _unsealed(message: Message, tally: Tally) -> Message:
    parts: list[Part] = []
    of_calls: dict[str, Opaque | None] = {}
    issuer: Opaque | None = None
    unclaimed = StringIO("".join(p.text for p in message.parts if isinstance(p, Reasoning)))
    for part in message.parts:
        if not isinstance(part, Reasoning) or not (found := list(_envelopes_in(part))):
            parts.append(part)
            continue
        for text, token in found:
            if (envelope := _open(token, tally)) is None:
                continue
            if len(envelope.api) + len(envelope.provider) > _LONGEST_ORIGIN:
                continue
            data = msgspec.to_builtins(envelope.signed)
            data = _with_texts(data, StringIO(text) if text else unclaimed)
            origin = Opaque(api=envelope.api, provider=envelope.provider, data=data)
            opaque, issuer = origin if data else None, origin if envelope.own_ids else issuer
            if envelope.of is None:
                parts.append(Reasoning(text, source=envelope.source, opaque=opaque))
            elif envelope.of != TEXT:
                of_calls[envelope.of] = opaque
            elif parts and isinstance(parts[-1], Text) and not is_signed(parts[-1].opaque):
                parts[-1] = replace(parts[-1], opaque=opaque)
            else:  # Chat keeps no order among its texts and its reasoning.
                parts.append(Text("", opaque=opaque))
    for index, part in enumerate(parts):
        if isinstance(part, ToolCall) and issuer:
            signed = opaque.data if (opaque := of_calls.pop(part.id, None)) else {}
            parts[index] = replace(
                part, opaque=replace(issuer, data={**signed, "call_id": part.id})
            )
        elif isinstance(part, ToolCall) and part.id in of_calls:
            parts[index] = replace(part, opaque=of_calls.pop(part.id))
    return replace(message, parts=_with_signed_text(parts))


def _with_signed_text(parts: list[Part]) -> list[Part]:
    """The last signature that found no text before it goes to the last text after it."""
    texts = [(n, part) for n, part in enumerate(parts) if isinstance(part, Text)]
    loose = [n for n, part in texts if not part.text and is_signed(part.opaque)]
    if loose and not is_signed((last := texts[-1])[1].opaque):
        parts[last[0]] = replace(last[1], opaque=dict(texts)[loose[-1]].opaque)
        del parts[loose[-1]]
    return parts


def _envelopes_in(part: Reasoning) -> Iterator[tuple[str, str]]:
    """Yield the visible text that each of a part's envelopes signs, and the envelope."""
    data = data_of(part)
    own = data.get("signature"), data.get("redacted"), data.get("item", {}).get("encrypted_content")
    found = [(part.text, token) for token in own]
    for detail in data.get("reasoning_details", ()):
        found.append((detail.get("text") or "", detail.get("signature") or detail.get("data")))
    for text, token in found:
        if isinstance(text, str) and isinstance(token, str) and token.startswith(PREFIX):
            yield text, token


def _open(token: str, tally: Tally) -> _Envelope | None:
    try:
        data = urlsafe_b64decode(token.removeprefix(PREFIX))
        tally.add_json(data)
        return msgspec.json.decode(data, type=_Envelope)
    except (ValueError, binascii.Error, msgspec.MsgspecError, RecursionError):
        return None


def _with_lengths(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _with_lengths(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_lengths(item) for item in value]
    return len(value) if key in _TEXTS and isinstance(value, str) else value


def _with_texts(value: Any, source: StringIO, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _with_texts(item, source, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, source) for item in value]
    return source.read(min(max(value, 0), 2**31)) if key in _TEXTS and type(value) is int else value
