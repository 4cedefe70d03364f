"""Which errors tell of a server's health."""

import errno

from svir.core.errors import Error, ErrorKind, TimedOutError

_OF_THE_SERVER = (
    ErrorKind.TRANSPORT,
    ErrorKind.TIMEOUT,
    ErrorKind.SERVER,
    ErrorKind.TRUNCATED_STREAM,
    ErrorKind.PROTOCOL,
)
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


def server_failed(error: BaseException | None) -> bool:
    """Whether an error tells of the server's health, rather than of the request or the caller.

    It is false for whatever this machine caused, such as a deadline that passed in a local queue or
    a lack of file descriptors.
    """
    if not isinstance(error, Error) or error.kind not in _OF_THE_SERVER:
        return False
    if error.local or is_out_of_resources(error.__cause__):
        return False
    if isinstance(error, TimedOutError) and error.deadline not in (None, "connect"):
        # After the start, it may be the reader who used up the total.
        return error.sent and not (error.deadline == "total" and error.started)
    return error.kind is not ErrorKind.SERVER or error.retryable or (error.status or 0) >= 500


def is_out_of_resources(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in _OUT_OF_RESOURCES
