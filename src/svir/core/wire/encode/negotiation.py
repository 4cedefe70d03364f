"""Sending one request again, with a repair, for as long as a vendor's 400s say what to repair."""

from collections.abc import Callable, Sequence
from dataclasses import replace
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
        self._made: list[Repair] = []
        self._encoded: tuple[Outgoing, bytes] | None = None
        self._refused_before: tuple[Outgoing, bytes] | None = None

    @property
    def repairs(self) -> Sequence[Repair]:
        return (*self._lessons, *self._made)

    @property
    def has_repaired(self) -> bool:
        return bool(self._made)

    def encoded(self) -> tuple[Outgoing, bytes]:
        """Return the request to send now, and its body."""
        if self._encoded is None:
            self._encoded = self._encode(self.repairs)
        return self._encoded

    def may_repair(self, error: Error) -> bool:
        is_refusal = isinstance(error, BadRequestError | ContextOverflowError)
        return is_refusal and error.status in (400, 422) and len(self._made) < _MOST_REPAIRS

    def repair(self, error: Error) -> bool:
        """Make the first suggested repair that changes the request. Return whether there is one."""
        sent, body = self.encoded()
        if self._refused_before and self._made[-1] in _suggestions(error, *self._refused_before):
            # The same complaint has come again, so the last repair was not what it was about.
            self._made[-1] = replace(self._made[-1], is_lasting=False)
        for repair in _suggestions(error, sent, body):
            if repair in self._made:
                continue
            try:
                outgoing, new_body = self._encode((*self.repairs, repair))
            except Error:
                continue
            if (outgoing.headers, new_body) != (sent.headers, body):
                self._made.append(repair)
                self._refused_before, self._encoded = (sent, body), (outgoing, new_body)
                return True
        return False

    def end(self) -> list[Repair]:
        """The vendor has accepted the request. Return what that has taught about the model."""
        self._encoded = self._refused_before = None
        return [repair for repair in self._made if repair.is_lasting]

    def _encode(self, repairs: Sequence[Repair]) -> tuple[Outgoing, bytes]:
        outgoing = self._write(repairs)
        # The objects of a long history would otherwise be kept until the vendor answers.
        body, outgoing.body = encode(outgoing.body), {}
        return outgoing, body


def _suggestions(error: Error, sent: Outgoing, body: bytes) -> list[Repair]:
    refusal = Refusal(error, sent.fitting, body, sent.passed)
    is_overflow = isinstance(error, ContextOverflowError)
    repairs = refusal.repairs_for_an_overflow() if is_overflow else refusal.repairs()
    return list(islice(repairs, _MOST_SUGGESTIONS))
