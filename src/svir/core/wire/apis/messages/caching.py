"""The marks that tell the Messages API what to cache."""

from typing import Any

from svir.core.model.values import Json

THINKING_BLOCKS = ("thinking", "redacted_thinking")

_MARK = "cache_control"


def add_marks(body: Json, lifetime: bool | str) -> None:
    """On the tools, the system prompt and the last turn.

    A body with marks of its own keeps just those, since the API limits their number and order.
    """
    if isinstance(body.get("system"), str):
        body["system"] = [{"type": "text", "text": body["system"]}]
    contents = [turn["content"] for turn in body["messages"]]
    lists: list[list[Any]] = [body.get("tools", []), body.get("system", [])]
    if _MARK in body or any(_MARK in block for each in lists + contents for block in each):
        return
    mark = {"type": "ephemeral"} | ({} if lifetime is True else {"ttl": lifetime})
    for blocks in lists + contents[-1:]:
        for index, block in reversed(list(enumerate(blocks))):
            if block.get("type") not in THINKING_BLOCKS and not block.get("defer_loading"):
                blocks[index] = {**block, _MARK: mark}
                break
