"""Parsing an untrusted request body."""

from collections.abc import Mapping
from typing import Any

import msgspec

from svir.core.errors import ConfigError, InvalidDataError
from svir.core.model.request import Request
from svir.core.wire.serve.decoder import Decoder
from svir.core.wire.serve.node import Node


def parse_body(body: object, limit: int) -> Node:
    """A copy that the decoders may take apart."""
    try:
        if not isinstance(body, str | bytes | bytearray):
            body = msgspec.json.encode(body, enc_hook=_plain)
        data = body.encode() if isinstance(body, str) else body
        if len(data) > limit:
            raise InvalidDataError(f"The body is over {limit >> 20} MiB.", sent=False)
        return Node(msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf")))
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


def _plain(value: Any) -> object:
    """An application's list of messages often holds the SDK's own objects."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")
