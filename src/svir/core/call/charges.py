"""What a vendor may bill for one attempt, when it has reported all, some or none of its usage."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from svir.core.call import billing_facts
from svir.core.model.completion import Charge, Completion, Usage
from svir.core.model.estimates import Received
from svir.core.model.events import Event, deltas_of
from svir.core.model.parts import Native
from svir.core.model.request import Request
from svir.core.model.values import EMPTY
from svir.core.stream.channel import Channel
from svir.core.stream.event_stream import EventStream, channel_of
from svir.core.stream.pauses import tokens_in_a_pause

_USUAL_MAX_TOKENS = 128_000
_USUAL_RESERVATION = 4096
_TOKENS_PER_LINKED_DOCUMENT = 100_000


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
    @property
    def extra(self) -> Mapping[str, Any]: ...
    @property
    def natives(self) -> Sequence[Native]: ...


class StreamReading:
    """The reading of a service that is not svir's own transport, and so shows only its events."""

    def __init__(self, stream: EventStream) -> None:
        self._channel, self._received = channel_of(stream), Received()
        self._natives: list[Native] = []
        stream.on_event(self._add)

    def _add(self, event: Event) -> None:
        self._received.add(event)
        if type(event) is Native:
            self._natives.append(event)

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
        whole = Received()  # The reader may have left before it took all of a finished answer.
        if isinstance(done := self._channel.result, Completion):
            for event in deltas_of(done):
                whole.add(event)
        return max(self._received.tokens, whole.tokens)

    @property
    def extra(self) -> Mapping[str, Any]:
        return done.extra if isinstance(done := self._channel.result, Completion) else EMPTY

    @property
    def natives(self) -> Sequence[Native]:
        if isinstance(done := self._channel.result, Completion):
            return [part for part in done.parts if type(part) is Native] or self._natives
        return self._natives


def charge_for(
    request: Request,
    reading: Reading | None,
    answer: Channel | None,
    *,
    provider: str | None,
    endpoint: str | None,
    first_model: str,
    seconds_unstreamed: float,
) -> Charge:
    """Return an attempt's charge. `answer` is its stream, if it got as far as its first event.

    `seconds_unstreamed` is how long the server has had a request for an answer in one piece.
    """
    reported = reading.usage if reading else None
    is_whole = reading is not None and reading.is_whole
    if reported is not None and is_whole and reported.output:
        usage, assumed = reported, 0
    else:
        if reported is not None:  # In an answer that is not streamed, a report is the final one.
            seconds_unstreamed = 0
        unseen = 0 if is_whole else _unseen_tokens(request, answer, seconds_unstreamed)
        was_cut_short = not is_whole and (answer is not None or unseen > 0)
        usage, assumed = _estimate(request, reading, unseen, was_cut_short=was_cut_short)
    extra, natives = (reading.extra, reading.natives) if reading else (EMPTY, ())
    model = billing_facts.routed_model(extra) or (reading and reading.model) or request.model
    tier = billing_facts.reported_tier(extra)
    return Charge(
        provider=provider,
        model=model,
        usage=usage,
        estimated=usage is not reported,
        asked_for=(request.model, first_model),
        assumed_output=assumed,
        endpoint=endpoint,
        service_tier=tier if tier or is_whole else billing_facts.requested_tier(request),
        tool_usage=billing_facts.tool_usage(model, extra, natives, usage if is_whole else None),
    )


def _unseen_tokens(request: Request, answer: Channel | None, seconds_unstreamed: float) -> int:
    """Return what the model may have written of an unfinished answer without showing it."""
    if answer is not None:
        return answer.pauses.tokens if answer.pauses else 0
    # A hung server looks just like a busy one, so this stays within what a SpendLimit reserves.
    return min(tokens_in_a_pause(seconds_unstreamed), request.max_tokens or _USUAL_RESERVATION)


def _estimate(
    request: Request, reading: Reading | None, unseen: int, *, was_cut_short: bool
) -> tuple[Usage, int]:
    """Fill in the usage that a server has not reported. Also return the assumed part of its output.

    The usage of an unfinished answer may date from its start, and some servers report zeros.
    """
    usage = reading.usage if reading else None
    received = reading.tokens_received if reading else 0
    room = (request.max_tokens or _USUAL_MAX_TOKENS) - received
    output = received + max(min(unseen, room), 0)
    known = usage or Usage(input=0, output=0)
    input = known.input
    if not input and (usage is None or was_cut_short or output):
        linked = billing_facts.linked_documents(request) if was_cut_short else 0
        input = max(request.estimate_tokens(), 1) + linked * _TOKENS_PER_LINKED_DOCUMENT
    output = max(output, known.output)
    if (input, output) == (known.input, known.output):
        return known, 0
    estimate = replace(known, input=input, output=output, total=None)
    return estimate, output - max(known.output, received)
