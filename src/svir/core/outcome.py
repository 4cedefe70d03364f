"""How a stream ended."""

from dataclasses import dataclass, field

from svir.core.model.completion import Completion, Usage
from svir.core.model.stored import restore
from svir.core.response import Response

__all__ = ["Charge", "Outcome", "Response"]  # Older pickles look for `Response` here.


@dataclass(frozen=True, slots=True, kw_only=True)
class Charge:
    """One attempt that a vendor may bill.

    Attributes:
        provider: Who was called, if that is known.
        model: The one that answered, or else the one asked for.
        usage: What the server reported, or else an estimate from the request and what came.
        estimated: Whether any of it is an estimate.
    """

    provider: str | None
    model: str
    usage: Usage
    estimated: bool = False
    _asked_for: tuple[str, ...] = field(default=(), compare=False, repr=False)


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
