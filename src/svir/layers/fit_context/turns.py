"""Which turns of a conversation may be dropped, and where it may be cut.

A cut is a position in the messages. Every message before it is dropped, unless it is pinned.

An exchange is a run of messages that stay or go together. It usually begins with the model's turn,
and holds the results or the user's reply that follow. So what is left after a cut still alternates
between the user and the model, and no call is parted from its result.

Exchanges are gathered into steps, counted from the start of the conversation. A new turn therefore
moves no earlier step, and the cut stays where it is until a whole step has to go.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise

from svir import Message, Request, Text, ToolCall, ToolResult

# A larger step breaks the prompt cache less often, but leaves more of the window empty.
_STEP_SHARE = 0.45
_ROOM_FRACTIONS = 16
_CHARACTERS_PER_TOKEN = _TOKENS_PER_TURN = 4

ROUNDING = 2
"""The tokens by which the estimate of a whole may exceed the sum of those of two parts."""


class Turns:
    """The messages of one request, divided into exchanges.

    Attributes:
        exchanges: The positions of each exchange's messages, in order.
        pinned: The positions of the messages that are never dropped.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        messages = request.messages
        edges = [*_exchange_starts(messages), len(messages)]
        self.exchanges = [range(start, end) for start, end in pairwise(edges)]
        users = [place for place, message in enumerate(messages) if _is_from_user(message)]
        systems = [place for place, message in enumerate(messages) if message.role == "system"]
        self._first = users[:1]
        self._always = {*systems, *self._first}
        self.pinned = {*self._always, *users[-1:], *self._unanswered()}

    def room(self, limit: int) -> int:
        """The tokens that are left beside the system prompt, the tools and the first turn.

        It is rounded down coarsely, so that a setting of a slightly different size moves no cut.
        """
        fixed = self.request.replace(messages=self.at(self._first)).estimate_tokens()
        fractions = max(limit - fixed, 0) * _ROOM_FRACTIONS // max(limit, 1)
        return fractions * limit // _ROOM_FRACTIONS

    def cut(self, limit: int) -> int:
        """The earliest cut between two steps that fits, or else the one that drops the most."""
        cuts = self._step_ends(self.room(limit) * _STEP_SHARE)
        first = bisect_left(cuts, True, key=lambda cut: self.after(cut).estimate_tokens() <= limit)
        return cuts[min(first, len(cuts) - 1)]

    def after(self, cut: int) -> Request:
        """The request without the messages that this cut drops."""
        pinned = self.at(sorted(place for place in self.pinned if place < cut))
        return self.request.replace(messages=[*pinned, *self.request.messages[cut:]])

    def dropped(self, cut: int) -> list[int]:
        return [place for place in range(cut) if place not in self.pinned]

    def at(self, places: Iterable[int]) -> list[Message]:
        return [self.request.messages[place] for place in places]

    def _step_ends(self, step: float) -> list[int]:
        messages, ends, size = self.request.messages, [], 0
        for exchange in self.exchanges:
            # The latest turns count although they are pinned, because one day they will not be.
            tokens = sum(_rough_tokens(messages[n]) for n in exchange if n not in self._always)
            if size and size + tokens > step:
                ends.append(exchange.start)
                size = 0
            size += tokens
        return [*ends, len(messages)]

    def _unanswered(self) -> list[int]:
        """The model's last turn and its results, if it has to read those or to finish that turn."""
        messages = self.request.messages
        for exchange in reversed(self.exchanges):
            places = [place for place in exchange if not _is_speech(messages[place])]
            if places:
                has_results = messages[places[-1]].role != "assistant"
                is_last = all(each.role == "system" for each in messages[places[-1] + 1 :])
                return places if has_results or is_last else []
        return []


def tokens_of(messages: Sequence[Message]) -> int:
    return Request("any", messages=messages).estimate_tokens()


def _rough_tokens(message: Message) -> int:
    """A size for measuring steps, which is many times quicker to get than an estimate.

    It ignores the passthrough fields of plain parts, so a cache mark that moves shifts no step.
    """
    characters = 0
    for part in message.parts:
        if isinstance(part, Text):
            characters += len(part.text)
        elif isinstance(part, ToolCall):
            characters += len(part.arguments)
        elif isinstance(part, ToolResult) and not part.attachments:
            characters += len(part.content)
        else:
            return tokens_of([message])
    return characters // _CHARACTERS_PER_TOKEN + _TOKENS_PER_TURN


def _is_from_user(message: Message) -> bool:
    return message.role == "user" and not any(isinstance(p, ToolResult) for p in message.parts)


def _is_speech(message: Message) -> bool:
    """Whether it is a user's or a system turn, and so no part of a tool's use."""
    return message.role == "system" or _is_from_user(message)


def _exchange_starts(messages: Sequence[Message]) -> list[int]:
    starts: list[int] = []
    called_at: dict[str, int] = {}
    previous = None
    for place, message in enumerate(messages):
        role = message.role
        # Neighbouring turns of the model are one answer, but the user's are separate.
        if not starts or role == "assistant" != previous or role == "user" == previous:
            starts.append(place)
        if role != "system":
            previous = role
        for part in message.parts:
            if isinstance(part, ToolCall):
                called_at[part.id] = place  # Ids repeat, and a result answers the latest call.
            elif isinstance(part, ToolResult):
                while starts[-1] > called_at.get(part.call_id, place):
                    starts.pop()
    return starts
