"""Keeping credentials out of tracebacks.

An error keeps every frame that it passed through, and loggers such as structlog, rich and Sentry
print those frames' local variables. So code that handles a credential in the clear sits below a
boundary, where the error loses its frames.
"""

import functools
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from svir.core.errors import Error

F = TypeVar("F", bound=Callable[..., Any])


def linked_errors(error: BaseException) -> Iterator[BaseException]:
    """The error and every other that it leads to, nearest first."""
    found = [error]
    for each in found:
        yield each
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        for other in (each.__cause__, each.__context__, *members, *each.args):
            if isinstance(other, BaseException) and not any(other is known for known in found):
                found.append(other)


def drop_frames(error: BaseException, spared: BaseException | None = None) -> None:
    """Take the frames off an error and off those that it leads to, as far as `spared`."""
    if isinstance(error, Exception) and not isinstance(error, Error):  # A bug has to be found.
        error.add_note("Raised at:\n" + "".join(traceback.format_tb(error.__traceback__)))
    others = list(linked_errors(spared)) if spared is not None and spared is not error else []
    for each in list(linked_errors(error)):
        if not any(each is other for other in others):
            each.__traceback__ = None
            if each.__suppress_context__:
                each.__context__ = None


def handles_credentials(function: F) -> F:
    """Make a function such a boundary. Its errors keep neither its frames nor its arguments."""

    @functools.wraps(function)
    def plain(*args: Any, **kwargs: Any) -> Any:
        being_handled = sys.exception()
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            del args, kwargs
            drop_frames(error, being_handled)
            raise

    @functools.wraps(function)
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        being_handled = sys.exception()
        try:
            return await function(*args, **kwargs)
        except BaseException as error:
            del args, kwargs
            drop_frames(error, being_handled)
            raise

    return cast(F, awaited if inspect.iscoroutinefunction(function) else plain)
