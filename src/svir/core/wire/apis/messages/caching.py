"""The marks that tell the Messages API what to cache."""

from typing import Any

from svir.core.model.values import Json
from svir.core.wire.encode.fit.settings import CACHE_MARK, MOST_CACHE_MARKS, cache_mark

THINKING_BLOCKS = ("thinking", "redacted_thinking")


def add_marks(body: Json, lifetime: bool | str) -> None:
    """Mark the tools, the system prompt and the last turn.

    A body with marks of its own keeps just those, since the API limits their number and order.
    """
    if isinstance(body.get("system"), str):
        body["system"] = [{"type": "text", "text": body["system"]}]
    lists = _lists_of_blocks(body)
    if CACHE_MARK in body or any(CACHE_MARK in block for each in lists for block in each):
        return
    for blocks in (lists[0], lists[1], lists[-1]):
        mark_the_last(blocks, cache_mark(lifetime))


def mark_the_last(blocks: list[Any], mark: object) -> None:
    for index in reversed(range(len(blocks))):
        block = blocks[index]
        if block.get("type") not in THINKING_BLOCKS and not block.get("defer_loading"):
            blocks[index] = {**block, CACHE_MARK: mark}
            return


def remove_surplus_marks(body: Json) -> bool:
    """Keep the last marks, which cover the most. Return whether there were too many."""
    places = [
        (blocks, index)
        for blocks in _lists_of_blocks(body)
        for index, block in enumerate(blocks)
        if CACHE_MARK in block
    ]
    surplus = places[:-MOST_CACHE_MARKS]
    for blocks, index in surplus:
        blocks[index] = {name: value for name, value in blocks[index].items() if name != CACHE_MARK}
    return bool(surplus)


def _lists_of_blocks(body: Json) -> list[list[Any]]:
    system = body["system"] if isinstance(body.get("system"), list) else []
    return [body.get("tools", []), system, *(turn["content"] for turn in body["messages"])]
