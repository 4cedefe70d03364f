"""How a stream ended."""

from dataclasses import dataclass

from svir.core.model.completion import Completion, Usage
from svir.core.response import Response

__all__ = ["Outcome", "Response"]  # Older pickles look for `Response` here.


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How a stream ended: with a `completion`, with an `error`, or `abandoned` by its reader.

    `usage` is the last that the server reported, however the stream ended.
    """

    completion: Completion | None = None
    error: BaseException | None = None
    abandoned: bool = False
    usage: Usage | None = None
