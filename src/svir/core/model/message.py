from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Literal, Self, get_args

from svir.core.errors import ConfigError
from svir.core.model.completion import Completion
from svir.core.model.parts import Opaque, Part, ToolResult, as_parts, load_passthrough
from svir.core.model.stored import Stored, known_fields, load_all, restore

Role = Literal["user", "assistant", "tool", "system"]
_ROLES = get_args(Role)


@dataclass(frozen=True, slots=True, kw_only=True)
class Message(Stored):
    """One turn of a conversation: a `role` ("user", "assistant", "tool" or "system") and `parts`.

    `opaque` has the fields of a wire body's message that svir has no field for.
    """

    role: Role
    parts: Sequence[Part]
    opaque: Opaque | None = None

    __setstate__ = restore

    def __post_init__(self) -> None:
        if self.role not in _ROLES:
            raise ConfigError(
                f"A role is 'user', 'assistant', 'tool' or 'system', not {self.role!r:.40}."
            )
        object.__setattr__(self, "parts", as_parts(self.parts))

    @classmethod
    def user(cls, *parts: Part | str) -> Self:
        """The user's turn: text and attachments, in order."""
        return cls(role="user", parts=as_parts(parts))

    @classmethod
    def system(cls, text: str) -> Self:
        """Instructions in the middle of a conversation. The first go in `Request.system`."""
        return cls(role="system", parts=as_parts([text]))

    @classmethod
    def assistant(cls, text: str) -> Self:
        """A turn of plain text. For a real answer use `from_completion`, which keeps call ids."""
        return cls(role="assistant", parts=as_parts([text]))

    @classmethod
    def tool_result(cls, call_id: str, content: str) -> Self:
        """The result of one tool call."""
        return cls(role="tool", parts=[ToolResult(call_id=call_id, content=content)])

    @classmethod
    def from_completion(cls, done: Completion) -> Self:
        """The model's turn with all that it produced: text, reasoning, calls and signatures."""
        return cls(role="assistant", parts=done.parts)

    @classmethod
    def _load(cls, data: object, trusted: bool) -> Self:
        fields = known_fields(cls, data)
        fields["parts"] = load_all(Part, fields["parts"], trusted)
        fields["opaque"] = load_passthrough(fields, trusted)
        return cls(**fields)


_set_role, _set_parts, _set_opaque = (
    vars(Message)[name].__set__ for name in ("role", "parts", "opaque")
)


def decoded_message(role: Role, parts: Iterable[Part], opaque: Opaque | None) -> Message:
    """Return a message of values that a decoder has checked, without checking them again."""
    message = object.__new__(Message)
    _set_role(message, role)
    _set_parts(message, tuple(parts))
    _set_opaque(message, opaque)
    return message


def parts_of(messages: Iterable[Message]) -> Iterator[Part]:
    return chain.from_iterable(map(attrgetter("parts"), messages))
