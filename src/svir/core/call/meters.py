"""What each attempt of a call may be billed for."""

from contextvars import ContextVar
from dataclasses import replace
from typing import Protocol

from svir.core.errors import Error, ErrorKind
from svir.core.model.completion import Completion, Usage
from svir.core.model.estimates import Received, input_tokens
from svir.core.model.request import Request
from svir.core.outcome import Charge
from svir.core.stream.event_stream import EventStream, channel_of

_UNANSWERED = (ErrorKind.TIMEOUT, ErrorKind.TRANSPORT, ErrorKind.TRUNCATED_STREAM)


class Reading(Protocol):
    """An answer as far as it has come."""

    @property
    def usage(self) -> Usage | None: ...
    @property
    def model(self) -> str | None: ...
    @property
    def is_whole(self) -> bool: ...
    @property
    def tokens_received(self) -> int: ...


class Meter:
    """One attempt. Its service sets `reading` once the vendor has accepted the request."""

    __slots__ = ("_charge", "_first_model", "_provider", "_request", "is_billable", "reading")

    def __init__(self, request: Request, provider: str | None, first_model: str) -> None:
        self.reading: Reading | None = None
        self.is_billable = True
        self._request, self._provider, self._first_model = request, provider, first_model
        self._charge: Charge | None = None

    def failed(self, error: Exception) -> None:
        """Before the first event. A vendor may bill for a request that it never answered."""
        if self.reading is None and self.is_billable:
            sent = isinstance(error, Error) and error.sent and error.status is None
            self.is_billable = sent and getattr(error, "kind", None) in _UNANSWERED

    def started(self, stream: EventStream) -> None:
        if self.reading is None and self.is_billable:
            self.reading = _StreamReading(stream)
            self._provider = stream.response.provider if stream.response else self._provider

    def charge(self) -> Charge:
        if self._charge is not None:
            return self._charge
        request, reading = self._request, self.reading
        reported = usage = reading.usage if reading else None
        is_whole = reading is not None and reading.is_whole
        # The usage of an unfinished answer may date from its start, and some servers report zeros.
        if usage is None or not is_whole or not usage.output:
            received = reading.tokens_received if reading else 0
            if usage is None or (received and not (usage.input or usage.output)):
                usage = Usage(input=input_tokens(request), output=received)
            elif received > usage.output:
                usage = replace(usage, output=received, total=None)
        charge = Charge(
            provider=self._provider,
            model=(reading and reading.model) or request.model,
            usage=usage,
            estimated=usage is not reported,
            _asked_for=(request.model, self._first_model),
        )
        self._charge = charge if is_whole else None
        return charge


class _StreamReading:
    """For a service that is not svir's own transport, and so shows only its events."""

    def __init__(self, stream: EventStream) -> None:
        self._channel, self._received = channel_of(stream), Received()
        stream.on_event(self._received.add)

    @property
    def usage(self) -> Usage | None:
        return self._channel.last_usage()

    @property
    def model(self) -> str | None:
        return getattr(self._channel.result, "model", None)

    @property
    def is_whole(self) -> bool:
        return isinstance(self._channel.result, Completion)

    @property
    def tokens_received(self) -> int:
        return self._received.tokens


class Ledger:
    """The attempts of a call, or of one layer's part in it."""

    __slots__ = ("meters",)

    def __init__(self) -> None:
        self.meters: list[Meter] = []

    def charges(self) -> tuple[Charge, ...]:
        return tuple([each.charge() for each in self.meters if each.is_billable])


open_ledgers: ContextVar[tuple[Ledger, ...]] = ContextVar("svir.ledgers", default=())
current_meter: ContextVar[Meter | None] = ContextVar("svir.meter", default=None)
