"""A key for Balance that follows a prompt's prefix, so that a replica's KV cache hits.

All prompts together form a tree of blocks. Its trunk, such as a system prompt, is shared by so many
requests that every replica should cache it. A fork is a block where such a trunk divides, into
conversations or documents. A request's key is its first block after its deepest fork.

A process learns only where the forks are, and never which replica has what. Forks are a property
of the traffic, so every worker finds the same ones from its own sample, and makes the same keys.
"""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from itertools import zip_longest

from svir import Request
from svir.layers._helpers import PerProcess
from svir.layers.balance.prompt_blocks import Blocks, blocks_of

_MIN_CONTINUATIONS = 8
_DECAY = 1 - 1 / 200  # Shares are taken over about the last 200 requests.

# The share of all requests that makes a prefix a fork. Every replica then caches the prefix, which
# is cheap if it is short beside what follows it, and costly if it is a document before a question.
_SHARE_IF_SHORT = 1 / 25
_SHARE_IF_LONG = 1 / 16
_HYSTERESIS = (
    3  # A fork lasts until its share is this many times too small, as a change moves keys.
)

# Together these keep the memory under 20 MB.
_MAX_LINKS = 40_000
_MAX_BRANCHES = 8_000


class PromptPrefix:
    """A `key` for Balance that sends requests with a long common prefix to the same replica.

    It needs no conversation id, and workers agree without sharing any state. A prefix that a large
    share of the requests have, such as a system prompt, is passed over, so that it does not send
    them all to one replica. Only the tools, the system prompt and the turns count. It reads no
    file, keeps only hashes, and holds at most 32 MB.
    """

    def __init__(self) -> None:
        self._tree = PerProcess(_PromptTree)

    def __call__(self, request: Request) -> str | None:
        """Learn from the request and return its key, or None if any replica suits it as well."""
        if request.operation == "embeddings":
            return None
        blocks = blocks_of(request)
        position = self._tree.get().add(blocks)
        return f"{blocks.hashes[position]:08x}" if position < len(blocks.hashes) else None

    def __repr__(self) -> str:
        return "PromptPrefix()"


@dataclass(slots=True)
class _Branch:
    """A block that has been followed by more than one other. Its sums fade with every request."""

    continuations: tuple[int, ...]
    updated_at: int  # The number of the latest request that had this block.
    requests: float = 1.0
    length_after: float = 0.0  # Summed over those requests.
    is_fork: bool = False

    def count(self, number: int, continuation: int | None, length_after: int) -> None:
        fade = _DECAY ** (number - self.updated_at)
        self.updated_at = number
        self.requests = self.requests * fade + 1
        self.length_after = self.length_after * fade + length_after
        has_room = len(self.continuations) < _MIN_CONTINUATIONS
        if has_room and continuation is not None and continuation not in self.continuations:
            self.continuations += (continuation,)

    def judge(self, length: int, all_requests: float) -> None:
        is_short = length <= self.length_after / self.requests
        needed = _SHARE_IF_SHORT if is_short else _SHARE_IF_LONG
        if self.is_fork:
            needed /= _HYSTERESIS
        is_common = self.requests >= needed * all_requests
        self.is_fork = is_common and len(self.continuations) == _MIN_CONTINUATIONS


class _PromptTree:
    """The blocks of recent prompts. Most have one continuation, and are stored as a plain link."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._number = 0
        self._all_requests = 0.0
        self._links: dict[int, int] = {}
        self._older_links: dict[int, int] = {}
        # Apart from the links, so that a few huge prompts cannot push the forks out.
        self._branches: OrderedDict[int, _Branch] = OrderedDict()

    def add(self, blocks: Blocks) -> int:
        """Record a prompt, and return the position of the block after its deepest fork."""
        hashes, ends = blocks
        after_fork = 0
        with self._lock:
            self._number += 1
            self._all_requests = self._all_requests * _DECAY + 1
            for position, (block, following) in enumerate(zip_longest(hashes, hashes[1:])):
                if branch := self._branches.get(block) or self._link(block, following):
                    self._branches.move_to_end(block)
                    branch.count(self._number, following, ends[-1] - ends[position])
                    branch.judge(ends[position], self._all_requests)
                    if branch.is_fork:
                        after_fork = position + 1
            self._forget_the_oldest()
        return after_fork

    def _link(self, block: int, following: int | None) -> _Branch | None:
        """Remember what follows a block. Return a new branch if something else did before."""
        if following is None:
            return None
        known = self._links.get(block, self._older_links.get(block, following))
        if known == following:
            self._links[block] = following
            return None
        branch = self._branches[block] = _Branch((known,), self._number)
        return branch

    def _forget_the_oldest(self) -> None:
        if len(self._links) > _MAX_LINKS:
            self._links, self._older_links = {}, self._links
        while len(self._branches) > _MAX_BRANCHES:
            self._branches.popitem(last=False)
