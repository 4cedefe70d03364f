"""Attachments, read and checked just before they are sent. This blocks, so it runs in a thread."""

import io
import os
import re
import stat
from base64 import b64decode
from dataclasses import replace

from svir.core.errors import AttachmentError
from svir.core.model.attachments import Attachment, Document, Image, TextFile
from svir.core.model.parts import Part, ToolResult
from svir.core.model.request import Request

_DATA_URL = re.compile(r"data:([^;,]*);base64,([A-Za-z0-9+/]{16})")
_IMAGE_SIGNATURES = {
    rb"\x89PNG\r\n\x1a\n": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"(?s)RIFF....WEBP": "image/webp",
}


def with_attachments_loaded(request: Request, limit: int) -> Request:
    """Return the request with each image and PDF as bytes, and each text file in UTF-8."""
    messages = [
        replace(message, parts=[_loaded(part, limit) for part in message.parts])
        for message in request.messages
    ]
    return request.replace(messages=messages)


def _loaded(part: Part, limit: int) -> Part:
    if isinstance(part, ToolResult) and part.attachments:
        return replace(part, attachments=[_loaded(each, limit) for each in part.attachments])
    if isinstance(part, TextFile):
        return replace(part, path=None, data=text_of(part, limit).encode(errors="replace"))
    if isinstance(part, Document):
        data = _content(part, limit)
        if part.path is not None and b"%PDF-" not in data[:1024]:
            raise AttachmentError(f"{_name(part)} is not a PDF. For text, use TextFile.")
        return replace(part, path=None, data=data, name=part.name or "document.pdf")
    if isinstance(part, Image) and part.url is None:
        data = _content(part, limit)
        return replace(part, path=None, data=data, media_type=_media_type(part, data))
    if isinstance(part, Image) and part.url and (inline := _DATA_URL.match(part.url)):
        actual = _signed_type(b64decode(inline[2])) or inline[1]
        return replace(part, url=f"data:{actual}{part.url[inline.end(1) :]}")
    return part


def _content(part: Attachment, limit: int) -> bytes:
    data = part.data if part.path is None else _read(part.path, limit)
    if data is None or len(data) > limit:
        raise AttachmentError(
            f"{_name(part)} is over {limit} bytes. Attach less, or raise Limits.attachment_bytes."
        )
    if not data and not isinstance(part, TextFile):
        raise AttachmentError(f"{_name(part)} is empty.")
    return data


def _read(path: str, limit: int) -> bytes | None:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe would hold this thread for ever.
            raise AttachmentError(f"{path!r} is not a regular file.")
        if status.st_size > limit:
            return None
        with open(path, "rb") as file:
            return file.read(status.st_size or limit + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise AttachmentError(f"Cannot read {path!r}: {reason}. Check the path.") from error


def text_of(part: TextFile, limit: int) -> str:
    data = _content(part, limit)
    try:
        if part.opaque:  # It came in a wire body, where citations count its characters.
            return data.decode()
        text = io.TextIOWrapper(io.BytesIO(data), part.encoding).read()
    except LookupError as error:
        raise AttachmentError(f"{part.encoding!r} is not a text encoding.") from error
    except UnicodeError as error:
        raise _not_text(part) from error
    if "\0" in text:
        raise _not_text(part)
    return text.removeprefix("\ufeff")


def _not_text(part: TextFile) -> AttachmentError:
    return AttachmentError(
        f"{_name(part)} is not text in the encoding {part.encoding}. Save it as UTF-8, or name its "
        "encoding, as in TextFile.from_path(path, encoding='utf-16')."
    )


def _signed_type(data: bytes) -> str | None:
    return next((kind for start, kind in _IMAGE_SIGNATURES.items() if re.match(start, data)), None)


def _media_type(image: Image, data: bytes) -> str:
    """By content first: providers refuse a JPEG that was saved under the name of a PNG."""
    if media_type := _signed_type(data):
        return media_type
    if image.media_type is None:
        raise AttachmentError(
            f"{_name(image)} is not a PNG, JPEG, GIF or WebP image. Convert it, or give its media "
            "type with Image.from_bytes."
        )
    return image.media_type


def _name(part: Attachment) -> str:
    name = part.path or getattr(part, "name", None)
    return repr(name) if name else f"The attached {type(part).__name__}"
