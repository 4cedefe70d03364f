"""What several layers ask of an error."""

from svir import Error, ErrorKind

_REFUSALS = (
    ErrorKind.AUTHENTICATION,
    ErrorKind.RATE_LIMITED,
    ErrorKind.QUOTA_EXHAUSTED,
    ErrorKind.CLOSED,
)
_BUSY = ("circuit_open", "rate_limit", "queue_full", "store_unavailable")


def is_refusal(error: Error) -> bool:
    """Whether one service would not take a request that another of its kind may."""
    missing = error.kind is ErrorKind.BAD_REQUEST and error.status == 404
    return missing or error.kind in _REFUSALS or getattr(error, "reason", None) in _BUSY


def kind_of(error: BaseException) -> str:
    return error.kind.value if isinstance(error, Error) else type(error).__qualname__


def cause_of(error: Error) -> dict[str, object]:
    """The fields that describe a failure in a note, since a later attempt will hide it."""
    return {
        "error_kind": error.kind.value,
        "status": error.status,
        "deadline": getattr(error, "deadline", None),
        "reason": getattr(error, "reason", None),
        "failed_endpoint": error.endpoint,
    }
