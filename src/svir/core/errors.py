"""Every way a call can fail.

Error
├── worth another attempt
│   ├── TransportError         no connection, or it broke before the headers
│   ├── TimedOutError          a deadline passed
│   ├── RateLimitedError       the server asks for less traffic
│   ├── ServerError            the server failed
│   └── TruncatedStreamError   the response ended before the answer did
├── refused by the server
│   ├── AuthenticationError
│   ├── QuotaExhaustedError
│   ├── ContextOverflowError
│   ├── ContentFilterError
│   └── BadRequestError
├── an answer that svir will not read
│   ├── ProtocolError
│   ├── UnsupportedError
│   └── ResponseLimitError
└── decided in this process
    ├── RejectedError
    ├── ClosedError
    ├── AttachmentError
    ├── ConfigError
    └── InvalidDataError
"""

from enum import StrEnum
from typing import Any, Literal, TypedDict, Unpack

from svir.core.response import Response

_QUOTED_CHARACTERS = 300

DeadlineName = Literal["first_token", "silence", "total", "connect", "idle"]


class ErrorKind(StrEnum):
    """What went wrong, as a string for logs and metrics. Each kind has its own `Error` subclass."""

    TRANSPORT = "transport"
    TIMEOUT = "timeout"
    RATE_LIMITED = "rate_limited"
    SERVER = "server"
    TRUNCATED_STREAM = "truncated_stream"
    AUTHENTICATION = "authentication"
    QUOTA_EXHAUSTED = "quota_exhausted"
    CONTEXT_OVERFLOW = "context_overflow"
    CONTENT_FILTER = "content_filter"
    BAD_REQUEST = "bad_request"
    PROTOCOL = "protocol"
    UNSUPPORTED = "unsupported"
    RESPONSE_LIMIT = "response_limit"
    REJECTED = "rejected"
    CLOSED = "closed"
    ATTACHMENT = "attachment"
    CONFIG = "config"
    INVALID_DATA = "invalid_data"


class Details(TypedDict, total=False):
    retryable: bool
    sent: bool
    started: bool
    status: int | None
    code: str | None
    retry_after: float | None
    request_id: str | None
    endpoint: str | None
    provider: str | None
    server_message: str | None
    response: Response | None
    call_id: str | None
    local: bool


class Error(Exception):
    """The base of every error that svir raises. Raise a subclass, with any of these as keywords.

    Attributes:
        kind: Which subclass this is, as an `ErrorKind`.
        retryable: Whether the same request could succeed later.
        sent: False only when the request cannot have left this process.
        started: Whether the answer had begun. No layer repeats a started request.
        status: The HTTP status of the failure.
        code: The server's own name for the failure.
        retry_after: Seconds to wait before another attempt.
        request_id: The server's id for the request, to quote to its support.
        endpoint: The URL that was called, without its query or user name.
        provider: The OpenTelemetry name of the provider.
        server_message: What the server said, with credentials cut out. It may quote the prompt.
        response: The HTTP response of an error with a `status`. Never pickled or shown.
        call_id: The id of the call that failed, as on its log lines and its span.
        local: This machine is to blame, whatever the kind suggests. For example, it ran out of
            sockets, or the request lost its time in a local queue.
    """

    kind: ErrorKind
    retryable: bool = False
    sent: bool = True
    started: bool = False
    status: int | None = None
    code: str | None = None
    retry_after: float | None = None
    request_id: str | None = None
    endpoint: str | None = None
    provider: str | None = None
    server_message: str | None = None
    response: Response | None = None
    call_id: str | None = None
    local: bool = False

    def __init__(self, message: str = "", **details: Unpack[Details]) -> None:
        if not hasattr(self, "kind"):
            raise TypeError("svir.Error has no kind. Raise a subclass, such as svir.RejectedError.")
        if unknown := details.keys() - Details.__annotations__:
            raise TypeError(f"{type(self).__name__} takes no argument named {min(unknown)!r}")
        super().__init__(message)
        vars(self).update(details)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: value for name, value in vars(self).items() if name != "response"}
        return type(self), self.args, state

    def __setstate__(self, state: dict[str, Any] | None, /) -> None:
        # Older pickles have `local` under a private name.
        for name, value in (state or {}).items():
            setattr(self, "local" if name == "_local" else name, value)

    def __str__(self) -> str:
        message = super().__str__() or str(self.kind)
        if not self.server_message:
            return message
        said = " ".join(self.server_message.split())
        if len(said) > _QUOTED_CHARACTERS:
            said = said[:_QUOTED_CHARACTERS] + "…"
        printable = "".join(char if char.isprintable() else "\ufffd" for char in said)
        return f"{message} The server said: {printable}"


class TransportError(Error):
    """No connection was made, or it broke before the response's headers."""

    kind = ErrorKind.TRANSPORT
    retryable = True


class TimedOutError(Error):
    """A deadline passed. `deadline` names it, and is None for a server's own 408 or 504."""

    kind = ErrorKind.TIMEOUT
    retryable = True

    def __init__(
        self, message: str = "", *, deadline: DeadlineName | None = None, **details: Unpack[Details]
    ) -> None:
        super().__init__(message, **details)
        self.deadline = deadline


class RateLimitedError(Error):
    """The server asks for less traffic. `retry_after` says for how long, if the server did."""

    kind = ErrorKind.RATE_LIMITED
    retryable = True


class ServerError(Error):
    """The server failed, with a 5xx or with an error inside its stream."""

    kind = ErrorKind.SERVER
    retryable = True


class TruncatedStreamError(Error):
    """The response ended or broke before the answer did."""

    kind = ErrorKind.TRUNCATED_STREAM
    retryable = True


class AuthenticationError(Error):
    """The server refused the credential, or none could be had."""

    kind = ErrorKind.AUTHENTICATION


class QuotaExhaustedError(Error):
    """The account has no credit left. Waiting does not help."""

    kind = ErrorKind.QUOTA_EXHAUSTED


class ContextOverflowError(Error):
    """The conversation does not fit in the model's context."""

    kind = ErrorKind.CONTEXT_OVERFLOW


class ContentFilterError(Error):
    """The provider blocked the prompt. A blocked answer is a finish reason, not an error."""

    kind = ErrorKind.CONTENT_FILTER


class BadRequestError(Error):
    """The server refused the request with a 4xx that has no kind of its own."""

    kind = ErrorKind.BAD_REQUEST


class ProtocolError(Error):
    """The response is not this wire API: malformed data, an HTML page or a redirect."""

    kind = ErrorKind.PROTOCOL


class UnsupportedError(Error):
    """A valid response that svir does not read, or a request that this API does not support."""

    kind = ErrorKind.UNSUPPORTED


class ResponseLimitError(Error):
    """The response went past one of the client's `Limits`."""

    kind = ErrorKind.RESPONSE_LIMIT


class RejectedError(Error):
    """A layer refused the call.

    `reason` is a layer's own word, or one of these: "rate_limit", "spend_limit", "queue_full",
    "store_unavailable", "circuit_open", "no_route", "cache_miss", "guard" and "detector_failed".
    """

    kind = ErrorKind.REJECTED
    sent = False

    def __init__(
        self, message: str = "", *, reason: str | None = None, **details: Unpack[Details]
    ) -> None:
        super().__init__(message, **details)
        self.reason = reason


class ClosedError(Error):
    """The stream or the client was closed."""

    kind = ErrorKind.CLOSED


class AttachmentError(Error):
    """An attached file is unreadable, or larger than `Limits.attachment_bytes`."""

    kind = ErrorKind.ATTACHMENT
    sent = False


class ConfigError(Error):
    """A setting makes no sense."""

    kind = ErrorKind.CONFIG
    sent = False


class InvalidDataError(Error):
    """JSON does not fit: a stored value, an answer given to `parse`, or a call's arguments."""

    kind = ErrorKind.INVALID_DATA
