"""Another API's signed reasoning, carried in a `thoughtSignature`.

A Gemini caller sees thoughts only if it asks, and may leave them out of its history. All that it
must send back is the signature on a turn's first call, or else on its last part. So that one
signature holds every sealed envelope of the turn, each with its text and its place.

A caller can forge it. That yields only signed reasoning with a text of the caller's choice, which
a caller of any API can send.
"""

from base64 import b64decode, b64encode
from collections.abc import Sequence

import msgspec

from svir.core.wire.serve.sealing import PREFIX
from svir.core.wire.serve.tally import Tally

# The prefix is six bytes long, so it has the same base64 whatever follows it.
_ENCODED_PREFIX = b64encode(PREFIX.encode()).decode()


class Thought(msgspec.Struct, array_like=True, frozen=True):
    """Reasoning that came after so many characters of the turn's text, and so many calls."""

    characters_before: int
    calls_before: int
    text: str
    envelope: str


def packed(thoughts: Sequence[Thought]) -> str:
    return b64encode(PREFIX.encode() + msgspec.json.encode(thoughts)).decode()


def is_packed(signature: str) -> bool:
    return signature.startswith(_ENCODED_PREFIX)


def unpacked(signature: str, tally: Tally) -> list[Thought]:
    """The thoughts in a signature. A damaged one has none, and the turn goes on without them."""
    try:
        data = b64decode(signature.removeprefix(_ENCODED_PREFIX) + "==")
        tally.add_json(data)
        thoughts = msgspec.json.decode(data, type=list[Thought])
    except (ValueError, msgspec.MsgspecError, RecursionError):
        return []
    return [each for each in thoughts if each.envelope.startswith(PREFIX)]
