"""The key of a request: a digest that is the same for equal requests, in every process.

Keys are stored data, because a recording is found by them. In version 1, a key is the SHA-256 of
a JSON list of two items, written with sorted fields, no spaces, only ASCII, and 1 for 1.0:

1. `{"context": …, "headers": …}`, or `{"key": …}` if the cache has a `key` function.
2. The request's stored form without its `version`. Each file has its digest in place of its bytes.

The key of one text to embed is the SHA-256 of the key of its request without the texts, and then
the text.
"""

import json
import math
import os
import stat
from collections.abc import Callable, Mapping
from dataclasses import replace
from hashlib import file_digest, sha256

from svir import Document, Image, InvalidDataError, Part, Request, TextFile, ToolResult
from svir.layers._helpers.offload import run_in_thread, run_in_thread_if_long

_PREFIX = "cache:1:"
_TRACE_HEADERS = ("traceparent", "tracestate")
_MAX_FILE_BYTES = 1024**3  # Far above what any vendor takes, so the call is going to fail anyway.
_FILES = (Image, TextFile, Document)


class NoKeyError(Exception):
    """The request cannot be compared with others. The argument says why, as a code."""


def scope_of(request: Request, key: Callable[[Request], object] | None) -> object:
    """What two calls must have in common, beside their requests, to share an answer."""
    if key is not None:
        scope = {"key": key(request)}
    else:
        headers = {k: v for k, v in request.headers.items() if k not in _TRACE_HEADERS}
        scope = {"context": request.context, "headers": headers}
    try:
        return _as_json(scope)
    except RecursionError:
        raise NoKeyError("not_json") from None


async def key_of(request: Request, scope: object) -> str:
    if has_files(request):
        return await run_in_thread(lambda: _key(_with_files_hashed(request), scope))
    return await run_in_thread_if_long(request, lambda: _key(request, scope))


def key_of_text(request_key: str, text: str) -> str:
    return _PREFIX + sha256((request_key + text).encode(errors="surrogatepass")).hexdigest()


def has_files(request: Request) -> bool:
    return any(
        isinstance(part, _FILES) or (isinstance(part, ToolResult) and part.attachments)
        for message in request.messages
        for part in message.parts
    )


def _key(request: Request, scope: object) -> str:
    try:
        stored = json.loads(request.to_json(), parse_float=lambda text: _whole(float(text)))
        del stored["version"]
        text = json.dumps([scope, stored], sort_keys=True, separators=(",", ":"))
    except (InvalidDataError, TypeError, ValueError, RecursionError):
        raise NoKeyError("not_json") from None
    return _PREFIX + sha256(text.encode()).hexdigest()


def _as_json(value: object) -> object:
    """Refuses all else, since two objects that print alike may stand for different tenants."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return _whole(value)
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return {name: _as_json(item) for name, item in value.items()}
    raise NoKeyError("not_json")


def _whole(value: float) -> float:
    return int(value) if value.is_integer() else value


def _with_files_hashed(request: Request) -> Request:
    messages = [replace(each, parts=[*map(_hashed, each.parts)]) for each in request.messages]
    return request.replace(messages=messages)


def _hashed(part: Part) -> Part:
    if isinstance(part, ToolResult):
        return replace(part, attachments=tuple(map(_hashed, part.attachments)))
    if not isinstance(part, _FILES) or (part.path is None and part.data is None):
        return part
    digest = sha256(part.data or b"").digest() if part.path is None else _digest_of_file(part.path)
    if isinstance(part, Image):  # One that is given as bytes must have a media type.
        return replace(part, path=None, data=digest, media_type=part.media_type or "image/*")
    return replace(part, path=None, data=digest)


def _digest_of_file(path: str) -> bytes:
    try:
        status = os.stat(path)
        # Opening a pipe would hold this thread for ever.
        if stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_FILE_BYTES:
            with open(path, "rb") as file:
                return file_digest(file, "sha256").digest()
    except (OSError, ValueError):
        pass  # The transport will say what is wrong with the file.
    raise NoKeyError("unreadable_file")
