"""What a vendor may bill for one attempt, when it has reported all, some or none of its usage."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

from svir.core.model.completion import Completion, Usage
from svir.core.model.estimates import Received
from svir.core.model.parts import Native, with_attachments
from svir.core.model.request import Request
from svir.core.outcome import Charge
from svir.core.stream.channel import Channel
from svir.core.stream.event_stream import EventStream, channel_of

_USUAL_MAX_TOKENS = 128_000
_TOKENS_PER_LINKED_DOCUMENT = 100_000
# Where each API has the URL of a document, within a native part.
_DOCUMENT_LINKS = (
    ("source", "url"),
    ("file", "file_data"),
    ("file_url",),
    ("document_url",),
    ("fileData", "fileUri"),
)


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


class StreamReading:
    """The reading of a service that is not svir's own transport, and so shows only its events."""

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


def charge_for(
    request: Request,
    provider: str | None,
    first_model: str,
    reading: Reading | None,
    answer: Channel | None,
) -> Charge:
    """`answer` is the attempt's stream, if it got as far as its first event."""
    reported = usage = reading.usage if reading else None
    is_whole = reading is not None and reading.is_whole
    assumed = 0
    # The usage of an unfinished answer may date from its start, and some servers report zeros.
    if usage is None or not is_whole or not usage.output:
        output = reading.tokens_received if reading else 0
        was_cut_short = answer is not None and not is_whole
        if answer is not None and was_cut_short:
            room = (request.max_tokens or _USUAL_MAX_TOKENS) - output
            assumed = max(min(answer.unseen_tokens(), room), 0)
        if usage is None or (output + assumed and not (usage.input or usage.output)):
            linked = _linked_documents(request) if was_cut_short else 0
            input = request.estimate_tokens() + linked * _TOKENS_PER_LINKED_DOCUMENT
            usage = Usage(input=input, output=output + assumed)
        elif output + assumed > usage.output:
            assumed = output + assumed - max(usage.output, output)
            usage = replace(usage, output=max(usage.output, output) + assumed, total=None)
        else:
            assumed = 0
    return Charge(
        provider=provider,
        model=(reading and reading.model) or request.model,
        usage=usage,
        estimated=usage is not reported,
        asked_for=(request.model, first_model),
        assumed_output=assumed,
    )


def _linked_documents(request: Request) -> int:
    """Count the documents that the vendor fetches, whose size only the vendor knows."""
    parts = (part for message in request.messages for part in with_attachments(message.parts))
    return sum(
        any(_has_link(part.data, path) for path in _DOCUMENT_LINKS)
        for part in parts
        if isinstance(part, Native)
    )


def _has_link(data: Any, path: tuple[str, ...]) -> bool:
    for name in path:
        data = data.get(name) if isinstance(data, Mapping) else None
    return isinstance(data, str) and data[:5].lower() != "data:" and "://" in data[:16]
