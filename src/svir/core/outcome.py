"""How a stream ended."""

from dataclasses import dataclass

from svir.core.model.completion import Charge, Completion, Usage
from svir.core.model.stored import restore
from svir.core.response import Response

__all__ = ["Charge", "Outcome", "Response"]  # Older pickles look for the other two here.


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How a stream ended: with a `completion`, with an `error`, or `abandoned` by its reader.

    `usage` is the last that the server reported, however the stream ended. `charges` has one for
    each attempt that a vendor may bill: the whole call's, or in `call_with_end` that one call's.
    """

    completion: Completion | None = None
    error: BaseException | None = None
    abandoned: bool = False
    usage: Usage | None = None
    charges: tuple[Charge, ...] = ()

    __setstate__ = restore
