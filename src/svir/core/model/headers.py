"""HTTP headers that know which of their values are credentials."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, SupportsIndex

from svir.core.errors import ConfigError
from svir.core.runtime.settings import trim

KEY_HEADERS = frozenset({"authorization", "x-api-key", "api-key", "x-goog-api-key"})

_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9a-z-]+")
_NOT_TEXT = re.compile("[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")


class Secret(str):
    """A credential. The mark is on the value so that it survives being copied to a plain dict."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "'[redacted]'"

    def __getitem__(self, index: SupportsIndex | slice) -> "Secret":
        return Secret(super().__getitem__(index))  # Loggers shorten a long string, then show it.

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("A credential cannot be pickled.")

    def __deepcopy__(self, memo: object) -> "Secret":
        return self


class Headers(Mapping[str, str]):
    """Immutable headers, with names in lower case and look-up in any case."""

    __slots__ = ("_values",)

    def __init__(self, values: dict[str, str] | None = None) -> None:
        self._values = values or {}

    def merged(self, headers: Mapping[str, str], *, secret: bool = False) -> "Headers":
        """Check a user's headers and return a copy that has them too. Theirs win on equal names."""
        if not isinstance(headers, Mapping):
            raise ConfigError(f"headers must be a mapping, not {type(headers).__name__}.")
        return Headers(self._values | dict(_checked(*item, secret) for item in headers.items()))

    def to_dict(self) -> dict[str, str]:
        return self._values.copy()

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


def _checked(name: object, value: object, secret: bool) -> tuple[str, str]:
    # No message quotes a value, or a bad name: either may be a pasted credential.
    if not isinstance(name, str) or not _NAME.fullmatch(name := name.strip().lower()):
        raise ConfigError("A header's name must be letters, digits and dashes, with no colon.")
    if not isinstance(value, str):
        raise ConfigError(f"The {name} header must be a str, not {type(value).__name__}.")
    text = trim(value)
    if _NOT_TEXT.search(text):
        raise ConfigError(f"The {name} header holds a line break or a control character.")
    if not (secret or name in KEY_HEADERS or isinstance(value, Secret)):
        return name, text
    if name in KEY_HEADERS and not text.isascii():
        raise ConfigError(f"The credential in {name} has a non-ASCII character. Copy it again.")
    return name, Secret(text)
