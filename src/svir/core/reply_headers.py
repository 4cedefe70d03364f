"""Headers that a layer adds to a gateway's reply."""

import re
from contextvars import ContextVar

from svir.core.errors import ConfigError

_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9a-z-]+")
_FRAMING = frozenset({
    "connection", "content-encoding", "content-length", "content-type", "keep-alive", "te",
    "trailer", "transfer-encoding", "upgrade",
})  # fmt: skip

reply_headers: ContextVar[dict[str, str] | None] = ContextVar("svir.reply_headers", default=None)
"""The gateway sets this for each request, and reads it when it sends the headers."""


def set_reply_header(name: str, value: str) -> None:
    """Set a header of the gateway's reply, or of its error, unless the headers have gone out.

    It replaces a header of that name. Outside a gateway it does nothing. A header that frames the
    reply, such as `content-length`, or a value that is not printable ASCII, is a `ConfigError`.
    """
    if not isinstance(name, str) or not _NAME.fullmatch(name := name.lower()):
        raise ConfigError("A header's name must be letters, digits and dashes, with no colon.")
    if name in _FRAMING:
        raise ConfigError(f"The {name} header frames the reply, so only the gateway may set it.")
    if not (isinstance(value, str) and value.isascii() and value.isprintable()):
        raise ConfigError(f"The value of the {name} header must be a str of printable ASCII.")
    if (headers := reply_headers.get()) is not None:
        headers[name] = value.strip()
