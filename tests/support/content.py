"""Sensitive values, and answers that carry them, for the tests of Guard and Mask."""

import json
from itertools import pairwise
from traceback import TracebackException

import pytest

from svir import Client, Error, Reasoning, Request, Text, ToolCallDelta
from svir.layers import on_note
from svir.testing import FakeService
from tests.support import REQUEST, recordings

EMAIL = "qjx.zwv@kyq.zx"  # No three letters of it occur in JSON or in the tests' other words.
CARD = "4111" + "1" * 12
IBAN = "DE89" + "370400440532013000"


def private_key(lines=25):
    first, last = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))
    return "\n".join([first, *["Qz7/" * 16] * lines, last])


def corpus(name):
    path = recordings("corpora") / f"{name}.jsonl"
    if not path.exists():
        pytest.skip("The recordings are not here. SVIR_RECORDINGS names their folder.")
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def thought(text):
    return Reasoning(text, source="thinking")


def call_in(pieces, index=0):
    opening = ToolCallDelta(index=index, id=f"call_{index}", name="send")
    return [opening, *(ToolCallDelta(index=index, arguments=piece) for piece in pieces)]


def split_at(text, *cuts):
    bounds = [0, *sorted(cuts), len(text)]
    return [text[start:end] for start, end in pairwise(bounds) if start < end]


class Result:
    """All that a caller got from one call: `events`, `notes`, and `done` or `error`."""

    def __init__(self):
        self.events, self.notes, self.done, self.error = [], [], None, None

    @property
    def text(self):
        return "".join(each.text for each in self.events if isinstance(each, Text))

    @property
    def reasoning(self):
        return "".join(each.text for each in self.events if isinstance(each, Reasoning))

    def arguments(self, index=0):
        deltas = [each for each in self.events if isinstance(each, ToolCallDelta)]
        return "".join(each.arguments for each in deltas if each.index == index)

    @property
    def traceback(self):
        """The error as a logger shows it, with the local variables of svir's frames."""
        frames = self.error.__traceback__.tb_next
        shown = TracebackException(type(self.error), self.error, frames, capture_locals=True)
        return "".join(shown.format())

    @property
    def everything(self):
        stored = [each.to_json() for each in (*self.events, self.done) if each is not None]
        joined = self.text, self.reasoning, self.arguments()
        return "\n".join([*stored, *joined, repr(self.notes), str(self.error)])


async def through(layers, script, request: Request = REQUEST):
    """Stream a scripted answer through layers. The result's `sent` has what the vendor got."""
    result, vendor = Result(), FakeService(script)
    result.sent = vendor.requests
    with on_note(lambda event, fields: result.notes.append((event, fields))):
        try:
            async with Client(vendor, layers=layers) as client, client.stream(request) as stream:
                async for event in stream:
                    result.events.append(event)
            result.done = result.events.pop().completion
        except Error as error:
            result.error = error
    return result


def leaks(value, output, length=3):
    """The pieces of a value that are in the output."""
    pieces = (value[at : at + length] for at in range(len(value) - length + 1))
    return [piece for piece in pieces if piece in output]
