"""Repairs to a history that every API would refuse.

A history always gets the same repairs, so that the provider's prompt cache still matches.
"""

import re
import string
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from hashlib import sha256
from itertools import pairwise

import msgspec

from svir.core.errors import InvalidDataError
from svir.core.model.loose_json import read_arguments
from svir.core.model.message import Message
from svir.core.model.parts import Native, Part, Text, ToolCall, ToolResult
from svir.core.model.stored import encode

# Turns that are put in where an API demands one that the history lacks.
OPENING, GO_ON, ACKNOWLEDGEMENT = "Begin.", "Continue.", "OK"
PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"
"""What Google documents as the signature of a call that Gemini did not make."""

_ID_CHARACTERS = string.ascii_letters + string.digits
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])


def with_results_after_calls(messages: Sequence[Message], api: str) -> Sequence[Message]:
    """Return the history with each call's result straight after its turn.

    A call that was never answered gets an error, unless only the model has spoken since. A result
    whose call is gone, as after trimming, becomes the user's text.
    """
    if _is_in_order(messages, joins_turns=api != "chat"):
        return messages
    turns: list[Message | list[Part]] = []  # A list is the results of the turn before it.
    waiting: dict[object, deque[list[Part]]] = {}
    for message in messages:
        if message.role != "tool":
            turns += [message, results := list[Part]()]
            ids = Counter(_call_id(part, api) for part in message.parts)
            waiting |= {id: deque([results] * count) for id, count in ids.items()}
            continue
        for part in message.parts:
            if not isinstance(part, ToolResult):
                turns.append([part])
            elif waiting.get(part.call_id):
                waiting[part.call_id].popleft().append(part)
            else:
                said = Text(f"The result of an earlier tool call:\n{part.content}")
                turns.append(Message.user(said, *part.attachments))
    moved_on = False
    for turn, after in reversed(list(pairwise([*turns, []]))):
        if isinstance(turn, Message) and isinstance(after, list) and (after or moved_on):
            answered = Counter(part.call_id for part in after if isinstance(part, ToolResult))
            called = Counter(part.id for part in turn.parts if isinstance(part, ToolCall))
            after += map(_no_result, (called - answered).elements())
        moved_on |= turn.role != "assistant" if isinstance(turn, Message) else bool(turn)
    return [t if isinstance(t, Message) else Message(role="tool", parts=t) for t in turns if t]


def _call_id(part: Part, api: str) -> str | None:
    if isinstance(part, Native) and part.api == api:
        return str(part.data.get("call_id") or part.data.get("id"))
    return part.id if isinstance(part, ToolCall) else None


def _is_in_order(messages: Sequence[Message], joins_turns: bool) -> bool:
    """`joins_turns`: the API reads neighbouring turns of the model as one."""
    waiting: set[str] = set()
    before = None
    for message in messages:
        if message.role == "tool":
            for part in message.parts:
                if type(part) is ToolResult:
                    if part.call_id not in waiting:
                        return False
                    waiting.remove(part.call_id)
        elif waiting and not (joins_turns and before == message.role == "assistant"):
            return False
        elif message.role == "assistant":
            for part in message.parts:
                if type(part) is ToolCall:
                    if part.id in waiting:  # Results for a repeated id must be counted.
                        return False
                    waiting.add(part.id)
        before = message.role
    return not waiting


def _no_result(call_id: str) -> ToolResult:
    return ToolResult(call_id=call_id, content="The call was not run.", is_error=True)


def is_json_object(text: str) -> bool:
    try:
        _OBJECT.decode(text)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return False
    return True


def arguments_of(call: ToolCall) -> str:
    """Return a call's arguments as a JSON object, since servers refuse any other in a history."""
    if is_json_object(call.arguments):
        return call.arguments
    try:
        value = read_arguments(call.arguments)
    except InvalidDataError:
        value = None
    return encode(value if type(value) is dict else {"invalid_json": call.arguments}).decode()


def valid_name(name: str) -> str:
    """Return a tool's name in the characters that every API takes."""
    return _NOT_IN_A_NAME.sub("_", name[:64]) or "_"


class CallIds:
    """Maps the call ids that a server would refuse, alike on each call and on its result.

    A history always gives the same ids, so that the provider's prompt cache still matches.
    """

    def __init__(self, valid: re.Pattern[str], *, unique: bool = False) -> None:
        self._valid = valid
        self._unique = unique
        self._uses: defaultdict[str, int] = defaultdict(int)
        self._unanswered: dict[str, deque[str]] = {}
        self._answering = False

    def of_call(self, id: str) -> str:
        if self._answering:
            self._answering = False
            self._unanswered.clear()
        if not self._unique:  # Its result then maps alike, and need not be matched to it.
            return self._mapped(id, 0)
        mapped = self._mapped(id, self._uses[id])
        self._uses[id] += 1
        self._unanswered.setdefault(id, deque()).append(mapped)
        return mapped

    def of_result(self, id: str) -> str:
        self._answering = True
        waiting = self._unanswered.get(id)
        return waiting.popleft() if waiting else self._mapped(id, 0)

    def _mapped(self, id: str, repeat: int) -> str:
        if not repeat and self._valid.fullmatch(id):
            return id
        digest = sha256(f"{repeat} {id!a}".encode()).digest()
        return "".join(_ID_CHARACTERS[byte % len(_ID_CHARACTERS)] for byte in digest[:9])
