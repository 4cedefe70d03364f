"""Tokens, where no server has counted them."""

from svir import Event, Request, ToolCall, ToolCallDelta, ToolResult

_CHARACTERS_PER_TOKEN = 4


def estimate(request: Request) -> int:
    characters = len(request.system or "")
    for message in request.messages:
        for part in message.parts:
            if isinstance(part, ToolCall):
                characters += len(part.arguments)
            elif isinstance(part, ToolResult):
                characters += len(part.content)
            else:
                characters += len(getattr(part, "text", ""))
    return characters // _CHARACTERS_PER_TOKEN + (request.max_tokens or 0)


class Received:
    """The size of an answer so far. A piece is at least one token, however short."""

    def __init__(self) -> None:
        self._pieces = self._characters = 0

    def add(self, event: Event) -> None:
        text = event.arguments if isinstance(event, ToolCallDelta) else getattr(event, "text", "")
        self._pieces += bool(text)
        self._characters += len(text)

    @property
    def tokens(self) -> int:
        return max(self._pieces, self._characters // _CHARACTERS_PER_TOKEN)
