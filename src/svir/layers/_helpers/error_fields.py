"""What logs, spans and notes say of an error."""

from svir import Error


def kind_of(error: BaseException) -> str:
    return error.kind.value if isinstance(error, Error) else type(error).__qualname__


def cause_of(error: Error) -> dict[str, object]:
    """What a note says of a failure that the span and the closing line will never show."""
    return {
        "error_kind": error.kind.value,
        "status": error.status,
        "deadline": getattr(error, "deadline", None),
        "reason": getattr(error, "reason", None),
        "failed_endpoint": error.endpoint,
    }
