"""A simulation of replicas with prefix caches behind Balance, on the virtual clock.

Each of eight replicas caches 4,000 blocks of 512 tokens, and drops the least recently used. A
request's hit is its leading blocks that are cached. Its stream lasts 0.1 ms for each token that
missed and 30 ms for each token of output, and nothing queues.
"""

import asyncio
import gzip
import json
import random
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path

from svir import (
    Completion,
    EventStream,
    Message,
    Request,
    Tool,
    ToolCall,
    ToolResult,
)
from svir.layers import Balance
from tests.support.virtual_time import make_time_virtual

REPLICAS, CACHED_BLOCKS, BLOCK_TOKENS = 8, 4000, 512


@dataclass(frozen=True)
class Arrival:
    """A request without its text. Equal block ids stand for prompts that are equal up to there."""

    seconds: float
    blocks: Sequence[int]
    input: int
    output: int


@dataclass(frozen=True)
class Traffic:
    arrivals: Sequence[Arrival]
    request_of: Callable[[Arrival], Request]


@dataclass(frozen=True)
class Score:
    hits: float  # Cached tokens, as a share of what one cache of the whole fleet's size gets.
    busiest: float  # The open streams of the busiest replica over those of the mean one.


class PrefixCache:
    def __init__(self, capacity: int) -> None:
        self._capacity, self._blocks = capacity, OrderedDict()

    def serve(self, arrival: Arrival) -> int:
        """Cache a prompt, and return how many of its tokens were cached already."""
        blocks = arrival.blocks
        hits = next((n for n, block in enumerate(blocks) if block not in self._blocks), len(blocks))
        for block in reversed(blocks):  # So that a prompt's last block is dropped first.
            self._blocks[block] = None
            self._blocks.move_to_end(block)
        while len(self._blocks) > self._capacity:
            self._blocks.popitem(last=False)
        return min(hits * BLOCK_TOKENS, arrival.input)


class Replica:
    def __init__(self) -> None:
        self.cache, self.cached_tokens, self.streams = PrefixCache(CACHED_BLOCKS), 0, 0

    async def call(self, request: Request) -> EventStream:
        arrival = request.context["arrival"]
        cached = self.cache.serve(arrival)
        self.cached_tokens += cached
        self.streams += 1
        await asyncio.sleep((arrival.input - cached) * 0.0001 + arrival.output * 0.03)
        self.streams -= 1
        return EventStream.of(Completion(parts=["Noon."], finish="stop"))


async def play(traffic: Traffic, make_key: Callable[[], object], workers: int = 1) -> Score:
    """Send each request through a random worker, which has its own Balance and its own key."""
    random.seed(0)  # Balance without a key uses the global generator.
    now, replicas = make_time_virtual(), [Replica() for _ in range(REPLICAS)]
    balances = [Balance(replicas, key=make_key()) for _ in range(workers)]
    one_cache, possible, busiest, streams = PrefixCache(REPLICAS * CACHED_BLOCKS), 0, 0, 0

    async def call(balance: Balance, arrival: Arrival) -> None:
        request = traffic.request_of(arrival).replace(context={"arrival": arrival})
        await (await balance.call(request)).completion()

    async with asyncio.TaskGroup() as calls:
        for arrival in traffic.arrivals:
            await asyncio.sleep(max(arrival.seconds - now(), 0))
            possible += one_cache.serve(arrival)
            busiest += max(replica.streams for replica in replicas)
            streams += sum(replica.streams for replica in replicas)
            calls.create_task(call(random.choice(balances), arrival))
    hits = sum(replica.cached_tokens for replica in replicas)
    return Score(hits / possible, busiest / (streams / REPLICAS))


@lru_cache(maxsize=20_000)
def text_of(block: int) -> str:
    """Make up 1,700 to 2,400 characters, so that svir's blocks do not line up with the caches'."""
    return (f"{block} " * 1200)[: 1700 + block * 2_654_435_761 % 701]


def as_one_turn(arrival: Arrival) -> Request:
    system, *rest = map(text_of, arrival.blocks)
    return Request("m", system=system).user("".join(rest))


def as_many_turns(arrival: Arrival) -> Request:
    system, *rest = map(text_of, arrival.blocks)
    turns = [(Message.assistant if n % 2 else Message.user)(text) for n, text in enumerate(rest)]
    return Request("m", system=system, messages=turns)


def read_trace(path: Path) -> list[Arrival]:
    """Read a gzipped trace in the format of github.com/kvcache-ai/Mooncake."""
    with gzip.open(path, "rt", encoding="utf-8-sig") as lines:
        rows = [json.loads(line) for line in lines if line.strip()]
    return [
        Arrival(row["timestamp"] / 1000, row["hash_ids"], row["input_length"], row["output_length"])
        for row in rows
    ]


def _arrival(seconds: float, blocks: Iterable[int], output: int) -> Arrival:
    blocks = tuple(blocks)
    return Arrival(seconds, blocks, len(blocks) * BLOCK_TOKENS, output)


def documents(requests: int, library: int = 400, *, skew: float = 1.0, seed: int = 0) -> Traffic:
    """Questions about documents of 20 to 160 KB. Their popularity follows Zipf's law."""
    chance, ids = random.Random(seed), count(1)
    texts = [[next(ids) for _ in range(chance.randint(10, 80))] for _ in range(library)]
    chosen = chance.choices(texts, [(rank + 1) ** -skew for rank in range(library)], k=requests)
    seconds, arrivals = 0.0, []
    for text in chosen:
        seconds += chance.expovariate(4)
        arrivals.append(_arrival(seconds, [0, *text, next(ids)], chance.randint(100, 600)))
    return Traffic(arrivals, as_one_turn)


_HEAD_BLOCKS = 20


def agents(requests: int, kinds: int = 1, *, pause: float = 20, seed: int = 0) -> Traffic:
    """Agents that share 40 KB of tools, system prompt and first turn, and then call tools."""
    chance, ids = random.Random(seed), count()
    heads = [[next(ids) for _ in range(_HEAD_BLOCKS)] for _ in range(kinds)]
    began, arrivals = 0.0, []
    while len(arrivals) < requests:
        seconds = began = began + chance.expovariate(0.25)
        blocks = list(chance.choice(heads))
        for _ in range(chance.randint(5, 30)):
            arrivals.append(_arrival(seconds, blocks, output := chance.randint(100, 500)))
            blocks += [next(ids) for _ in range(chance.randint(1, 5))]
            seconds += output * 0.03 + 1 + chance.expovariate(1 / pause)
    return Traffic(sorted(arrivals, key=lambda arrival: arrival.seconds), _as_agent_turns)


def _as_agent_turns(arrival: Arrival) -> Request:
    head, steps = arrival.blocks[:_HEAD_BLOCKS], arrival.blocks[_HEAD_BLOCKS:]
    return Request(
        "m",
        tools=list(map(_tool_of, head[:12])),
        system="".join(map(text_of, head[12:17])),
        messages=[
            Message.user("".join(map(text_of, head[17:]))),
            *(message for block in steps for message in _step_of(block)),
        ],
    )


@lru_cache(maxsize=1000)
def _tool_of(block: int) -> Tool:
    return Tool(f"tool_{block}", description=text_of(block))


@lru_cache(maxsize=20_000)
def _step_of(block: int) -> tuple[Message, Message]:
    call = ToolCall(id=f"call_{block}", name="read", arguments='{"path": "tides.txt"}')
    result = ToolResult(call_id=call.id, content=text_of(block))
    return Message(role="assistant", parts=[call]), Message(role="tool", parts=[result])
