"""Sending one request again, with a repair, for as long as a vendor's 400s say what to repair."""

from collections.abc import Callable, Sequence
from itertools import islice

from svir.core.errors import BadRequestError, ContextOverflowError, Error
from svir.core.model.stored import encode
from svir.core.wire.encode.outgoing import Outgoing
from svir.core.wire.encode.repairs import Refusal, Repair

_MOST_REPAIRS = 4
_MOST_SUGGESTIONS = 12


class Negotiation:
    """The repairs of one call. Its methods encode the request, so they may need a thread.

    Args:
        write: Writes the request with the given repairs.
        lessons: The repairs that earlier calls have learned for this model.
    """

    def __init__(
        self, write: Callable[[Sequence[Repair]], Outgoing], lessons: Sequence[Repair]
    ) -> None:
        self._write, self._lessons = write, lessons
        self._kept: list[Repair] = []
        self._tried: list[Repair] = []
        self._encoded: tuple[Outgoing, bytes] | None = None

    @property
    def repairs(self) -> Sequence[Repair]:
        return (*self._lessons, *self._kept)

    @property
    def has_repaired(self) -> bool:
        return bool(self._tried)

    def encoded(self) -> tuple[Outgoing, bytes]:
        """Return the request to send now, and its body."""
        if self._encoded is None:
            self._encoded = self._encode(self.repairs)
        return self._encoded

    def may_repair(self, error: Error) -> bool:
        is_refusal = isinstance(error, BadRequestError | ContextOverflowError)
        return is_refusal and error.status in (400, 422) and len(self._tried) < _MOST_REPAIRS

    def repair(self, error: Error) -> bool:
        """Make the first suggested repair that changes the request. Return whether there is one."""
        sent, body = self.encoded()
        refusal = Refusal(error, sent.fitting, body, sent.passed)
        is_overflow = isinstance(error, ContextOverflowError)
        suggested = refusal.repairs_for_an_overflow() if is_overflow else refusal.repairs()
        suggestions = list(islice(suggested, _MOST_SUGGESTIONS))
        if self._kept and self._kept[-1] in suggestions:  # The complaint stands, so it was no cure.
            self._kept[-1] = Repair(self._kept[-1].column, self._kept[-1].value, is_lasting=False)
        for repair in suggestions:
            if repair in self._tried:
                continue
            try:
                outgoing, new_body = self._encode((*self.repairs, repair))
            except Error:
                continue
            if (outgoing.headers, new_body) != (sent.headers, body):
                self._tried.append(repair)
                self._kept.append(repair)
                self._encoded = outgoing, new_body
                return True
        return False

    def end(self) -> list[Repair]:
        """The vendor has accepted the request. Return what that has taught about the model."""
        self._encoded = None
        return [repair for repair in self._kept if repair.is_lasting]

    def _encode(self, repairs: Sequence[Repair]) -> tuple[Outgoing, bytes]:
        outgoing = self._write(repairs)
        return outgoing, encode(outgoing.body)
