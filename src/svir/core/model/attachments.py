"""Files in a message. One given as a path is not touched until the request is sent."""

import os
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Self

from svir.core.errors import ConfigError
from svir.core.model.parts import Opaque, Part
from svir.core.model.stored import as_object, restore
from svir.core.model.values import Json, assign, expect

_IMAGE_TYPES = {
    ".gif": "image/gif",
    ".jpeg": "image/jpeg",
    ".jpg": "image/jpeg",
    ".png": "image/png",
    ".webp": "image/webp",
}


class Attachment(Part):
    __slots__ = ()
    path: str | None
    data: bytes | None
    opaque: Opaque | None

    def _check_source(self, *others: object) -> None:
        if sum(source is not None for source in (self.path, self.data, *others)) != 1:
            raise ConfigError(f"{type(self).__name__} takes its content from exactly one source.")
        if isinstance(self.data, bytearray | memoryview):
            assign(self, data=bytes(self.data))
        expect(bytes, self.data, f"{type(self).__name__}'s data", optional=True)
        expect(str, self.path, f"{type(self).__name__}'s path", optional=True)

    def _dump_body(self, fields: Json) -> object:
        return {"bytes" if name == "data" else name: value for name, value in fields.items()}

    @classmethod
    def _load_body(cls, body: object, trusted: bool) -> Json:
        fields = as_object(body, cls.__name__)
        if not trusted and "path" in fields:
            raise ValueError("untrusted JSON may not attach a file by its path; send its bytes")
        return fields | {"data": fields.get("bytes")}


@dataclass(frozen=True, slots=True, kw_only=True)
class Image(Attachment):
    """A picture for the model to look at. Make one with `from_path`, `from_bytes` or `from_url`."""

    _kind = "image"

    path: str | None = None
    data: bytes | None = field(default=None, repr=False)
    url: str | None = None
    media_type: str | None = None
    opaque: Opaque | None = None

    __setstate__ = restore

    def __post_init__(self) -> None:
        self._check_source(self.url)
        if self.url is not None and not self.url.lower().startswith(("https:", "http:", "data:")):
            raise ConfigError("An image's URL is http, https or data. For a file, use from_path.")
        if self.data is not None and "/" not in (self.media_type or ""):
            raise ConfigError("An image given as bytes needs a media type, such as 'image/png'.")

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        """A PNG, JPEG, GIF or WebP file, read each time that the request is sent."""
        return cls(path=os.fspath(path), media_type=_IMAGE_TYPES.get(PurePath(path).suffix.lower()))

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str) -> Self:
        """An image held in memory, with a media type such as "image/png"."""
        return cls(data=data, media_type=media_type)

    @classmethod
    def from_url(cls, url: str) -> Self:
        """An image that the provider fetches. svir never does."""
        return cls(url=url.strip())


@dataclass(frozen=True, slots=True, kw_only=True)
class TextFile(Attachment):
    """A text file, sent as its name and a fenced block, with line endings made `\\n`."""

    _kind = "file"

    name: str = ""
    path: str | None = None
    data: bytes | None = field(default=None, repr=False)
    encoding: str = "utf-8-sig"
    opaque: Opaque | None = None

    __setstate__ = restore

    def __post_init__(self) -> None:
        self._check_source()

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], *, encoding: str = "utf-8-sig") -> Self:
        """A file that is read each time that the request is sent. The encoding is never guessed."""
        return cls(name=PurePath(path).name, path=os.fspath(path), encoding=encoding)

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> Self:
        """UTF-8 text held in memory, under the name that the model is shown."""
        return cls(name=name, data=data)


@dataclass(frozen=True, slots=True, kw_only=True)
class Document(Attachment):
    """A PDF for the model to read."""

    _kind = "document"

    name: str = ""
    path: str | None = None
    data: bytes | None = field(default=None, repr=False)
    opaque: Opaque | None = None

    __setstate__ = restore

    def __post_init__(self) -> None:
        self._check_source()

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        """A PDF that is read each time that the request is sent."""
        return cls(name=PurePath(path).name, path=os.fspath(path))

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> Self:
        """A PDF held in memory, under the name that the model is shown."""
        return cls(name=name, data=data)
