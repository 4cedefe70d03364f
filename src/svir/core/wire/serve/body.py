"""Parsing an untrusted request body."""

import gc
from collections.abc import Mapping
from typing import Any

import msgspec

from svir.core.errors import ConfigError, InvalidDataError
from svir.core.model.request import Request
from svir.core.wire.serve.decoder import Decoder
from svir.core.wire.serve.node import Node
from svir.core.wire.serve.tally import Tally, most_values

_LARGE_BYTES = 64 * 1024


def parse_body(body: object, limit: int, marks: int | None = None) -> Node:
    """Return a copy of the body that a decoder may take apart.

    `limit` is in bytes, and `marks` is the body's `count_marks`, if that is known.
    """
    try:
        if not isinstance(body, str | bytes | bytearray):
            body = msgspec.json.encode(body, enc_hook=_plain)
        data = body.encode() if isinstance(body, str) else body
        if len(data) > limit:
            raise InvalidDataError(f"The body is over {limit >> 20} MiB.", sent=False)
        tally = Tally(most_values(limit))
        tally.add_json(data, marks)
        node = Node(_decoded(data.removeprefix(b"\xef\xbb\xbf")))
        node.tally = tally
        return node
    except RecursionError:
        raise InvalidDataError("The body is nested too deeply.", sent=False) from None
    except (ValueError, TypeError, msgspec.MsgspecError) as error:
        raise InvalidDataError(f"The body is not JSON: {error}", sent=False) from None


def decode_request(decoder: Decoder, **private: Any) -> Request:
    try:
        return decoder.request(**private)
    except (ConfigError, RecursionError) as error:
        cause = error if isinstance(error, ConfigError) else "It is nested too deeply."
        raise InvalidDataError(f"The body is not a request. {cause}", sent=False) from None


def _decoded(data: bytes | bytearray) -> Any:
    """Parse JSON. For a large body the cycle collector is paused, since JSON has no cycles.

    The parser never lets another thread run, and the collections that its many new objects set
    off would make that stall several times as long.
    """
    if len(data) < _LARGE_BYTES or not gc.isenabled():
        return msgspec.json.decode(data)
    gc.disable()
    try:
        return msgspec.json.decode(data)
    finally:
        gc.enable()


def _plain(value: Any) -> object:
    """Convert an SDK's own object, which an application's list of messages often holds."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")
