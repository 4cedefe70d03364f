"""Asking for an answer of a given type, and asking again when it does not fit."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from svir.core.errors import ConfigError, InvalidDataError
from svir.core.model.completion import Completion, FinishReason
from svir.core.model.request import Request
from svir.core.model.values import expect

T = TypeVar("T")

_LONGEST_ERROR = 2000


async def parse(
    complete: Callable[[Request], Awaitable[Completion]],
    request: Request,
    into: type[T],
    retries: int,
) -> T:
    expect(Request, request, "The request")
    expect(int, retries, "retries")
    if retries < 0:
        raise ConfigError(f"retries must be zero or more, not {retries}.")
    if request.response_format is None:
        request = request.replace(response_format=into)
    while True:
        done = await complete(request)
        try:
            return done.parse(into)
        except InvalidDataError as error:
            if not retries or done.finish is not FinishReason.STOP:
                raise
            said = str(error)[:_LONGEST_ERROR]
        retries -= 1
        request = request.assistant(done).user(f"{said}\n\nAnswer again, with only the JSON.")
