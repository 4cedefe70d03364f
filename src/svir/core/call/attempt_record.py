"""What is known of one attempt: where it went, whether it was sent, and what came back.

A service may be a transport, or it may call other clients, as Balance does. Their attempts have
records of their own, so a service that only relays their answer must not be charged as well.
"""

from dataclasses import dataclass

from svir.core.call.charges import Reading, StreamReading, charge_for
from svir.core.errors import Error, ErrorKind
from svir.core.model.completion import Completion
from svir.core.model.request import Request
from svir.core.outcome import Charge
from svir.core.runtime import clock
from svir.core.stream.channel import Channel
from svir.core.stream.event_stream import EventStream, channel_of

_UNANSWERED = (ErrorKind.TIMEOUT, ErrorKind.TRANSPORT, ErrorKind.TRUNCATED_STREAM)
_UNREADABLE = (ErrorKind.PROTOCOL, ErrorKind.RESPONSE_LIMIT)


@dataclass(slots=True)
class ServiceCall:
    """A call that a service makes to a client. `answer` is its stream, once it has one."""

    id: str
    is_taken_whole: bool
    answer: Channel | None = None


class AttemptRecord:
    """One request that has reached a service.

    Attributes:
        call_id: The call that the request belongs to, or None if a layer built it afresh.
        was_passed_on: The service gave the request to another client, whose attempts count instead.
    """

    __slots__ = (
        "_answer",
        "_answered_from",
        "_calls",
        "_charge",
        "_first_model",
        "_is_billable",
        "_is_unsent",
        "_is_unstreamed",
        "_reading",
        "_request",
        "_sent_at",
        "_was_relaying",
        "began",
        "call_id",
        "endpoint",
        "provider",
        "was_passed_on",
    )

    def __init__(
        self,
        request: Request,
        call_id: str | None,
        first_model: str,
        endpoint: str | None,
        provider: str | None,
    ) -> None:
        self.call_id, self.endpoint, self.provider = call_id, endpoint, provider
        self.began = self._sent_at = clock.now()
        self._answered_from = endpoint  # A user's service may name its URL only in its response.
        self.was_passed_on = False
        self._is_unsent = self._is_unstreamed = False
        self._request: Request | None = request  # None once the attempt has ended.
        self._first_model = first_model
        self._is_billable = True
        self._reading: Reading | None = None
        self._answer: Channel | None = None
        self._charge: Charge | None = None
        self._calls: list[ServiceCall] = []
        self._was_relaying = False

    @property
    def has_ended(self) -> bool:
        return self._request is None

    @property
    def may_have_left(self) -> bool:
        """Whether this attempt's own request may have left the process."""
        return not (self._is_unsent or self.was_passed_on)

    # What svir's own transport reports

    def preparing(self) -> None:
        """Nothing is billed until `sending`."""
        self._is_billable = False

    def asks_for_a_whole_answer(self) -> None:
        """The server will show nothing of the answer until all of it is written."""
        self._is_unstreamed = True

    def sending(self) -> None:
        self._is_billable, self._sent_at = True, clock.now()

    def accepted(self, reading: Reading) -> None:
        """The vendor has accepted the request, and `reading` follows its answer."""
        self._reading = reading

    # What the chain and other clients report

    def calling(self, call: ServiceCall, *, with_its_request: bool) -> None:
        """The service is calling a client."""
        self.was_passed_on |= with_its_request
        if not self.has_ended:
            self._calls.append(call)

    def started(self, stream: EventStream) -> None:
        channel = channel_of(stream)
        if any(each.answer and channel.derives_from(each.answer) for each in self._calls):
            self._is_billable, self._is_unsent = False, True
            self.end()
            return
        self._answer = channel
        self._was_relaying = any(
            each.answer and not (each.answer.outcome or each.is_taken_whole) for each in self._calls
        )
        if self._reading is None:
            self._reading = StreamReading(stream)
            if (response := stream.response) is not None:
                self.provider = response.provider
                self._answered_from = response.endpoint or self.endpoint
        # A service that made side calls first sent its own request at some unknown time after them.
        if not self._calls and (pauses := channel.pauses) is not None:
            pauses.sent_at = self._sent_at

    def failed(self, error: BaseException) -> None:
        """Record a failure before the first event. An unanswered request may still be billed."""
        if isinstance(error, Error):
            if error.sent and not (self.was_passed_on or self._came_from_its_calls(error)):
                self._calls = []  # The service's own request has failed, whatever its calls did.
            # A server that answers with an error shows that it has written nothing more.
            self._is_unstreamed &= error.kind in (*_UNANSWERED, *_UNREADABLE)
        if self._is_relayed() or (isinstance(error, Error) and not error.sent):
            self._is_unsent = True
        if self._reading is None and isinstance(error, Exception):
            unanswered = isinstance(error, Error) and error.kind in _UNANSWERED and not error.status
            self._is_billable &= unanswered and not self._is_unsent
        self.end()

    def end(self) -> None:
        """Fix the charge, and let go of the request and the answer."""
        self._charge = self.charge()
        self.was_passed_on &= self._charge is None
        self._request = self._reading = self._answer = None
        self._calls = []

    def charge(self) -> Charge | None:
        """What a vendor may bill for it so far, or None if nothing."""
        if self._request is None or self._charge is not None:
            return self._charge
        if not self._is_billable or self._is_relayed():
            return None
        charge = charge_for(
            self._request,
            self._reading,
            self._answer,
            provider=self.provider,
            endpoint=self._answered_from,
            first_model=self._first_model,
            seconds_unstreamed=clock.now() - self._sent_at if self._is_unstreamed else 0,
        )
        if self._reading is not None and self._reading.is_whole:
            self._charge = charge
        return charge

    def _came_from_its_calls(self, error: Error) -> bool:
        ids = error.call_id, getattr(error.__cause__, "call_id", None)
        return any(each.id in ids for each in self._calls)

    def _is_relayed(self) -> bool:
        """Whether the service's answer or error is another call's, and so is counted there."""
        if self._answer is None:
            last = [each.answer for each in self._calls[-1:]]
            return any(each is None or not isinstance(each.result, Completion) for each in last)
        done, usage = self._answer.result, self._answer.last_usage()
        if usage and any(each.answer and each.answer.last_usage() is usage for each in self._calls):
            return True
        if not isinstance(done, Completion):
            return self._was_relaying
        # Only a completion that has come out of a client has charges. They are counted here only
        # if that client's call was made for this attempt.
        return bool(done.charges and self._calls) or (
            not usage and (self._was_relaying or self.was_passed_on)
        )
