"""Finds work that is not linear, by growing request bodies in places chosen from a seed.

Each case lengthens one list of a body, and beside it another list, a string, an unknown field, or
all its strings and unknown fields at once. Quadratic work nearly always needs two such things. The
case then goes through every stage at two sizes, and a stage is reported if its time or its output
grows much faster than the body.
"""

import gc
import io
import json
import os
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import httpx

import svir
from benchmarks.agent_turn import agent_turn
from svir import Completion, EventStream, Request, ToolCall, Usage
from svir.server import Gateway

APIS_OUT = ("chat", "messages", "responses", "gemini", "converse")
PATHS = {
    "chat": "/v1/chat/completions",
    "messages": "/v1/messages",
    "responses": "/v1/responses",
    "gemini": "/v1beta/models/m:generateContent",
}
SIZE, FACTOR = 150, 10
CHARACTERS_PER_ITEM = 40
SUSPECT_RATIO, LEAST_SECONDS = 30, 0.01
UNKNOWN = "more"
# A body with a longer string under one of these names would only be refused.
KEYWORDS = frozenset({
    "type", "role", "model", "media_type", "mimeType", "responseMimeType", "status", "effort",
    "tool_choice", "mode", "phase",
})  # fmt: skip
NAMES = ("name", "id", "call_id", "tool_call_id", "tool_use_id")

Place = tuple[str | int, ...]


@dataclass(frozen=True)
class Case:
    api: str
    body: dict
    list_at: Place
    item: int
    distinct: bool  # Whether the copies get names and ids of their own.
    beside: tuple[Place, ...]

    def grown(self, size: int) -> bytes:
        body = json.loads(json.dumps(self.body))
        items = at(body, self.list_at)
        copies = self._copies(items, self.item, size)
        for place in self.beside:
            owner, value = at(body, place[:-1]), at(body, place)
            if isinstance(value, str):
                owner[place[-1]] = value + "tide" * (size * CHARACTERS_PER_ITEM // 4)
            elif isinstance(value, dict):
                value[UNKNOWN] = {f"field_{number}": [] for number in range(size)}
            else:
                value += self._copies(value, 0, size)
        for number, copy in enumerate(copies):
            if isinstance(items, dict):
                items[f"property_{number}"] = copy
            else:
                items.insert(self.item + 1, copy)
        return json.dumps(body).encode()

    def _copies(self, items: list | dict, index: int, size: int) -> list:
        original = list(items.values())[index] if isinstance(items, dict) else items[index]
        return [renamed(original, f"_{n}" if self.distinct else "") for n in range(size)]

    def __str__(self) -> str:
        item = at(self.body, self.list_at)
        kind = kind_of(item[self.item]) if isinstance(item, list) else ""
        beside = spelled(self.beside[0]) if len(self.beside) == 1 else "everything else"
        return f"{self.api}: {spelled(self.list_at)} ({kind}) beside {beside}"


def at(value: Any, place: Place) -> Any:
    for key in place:
        value = value[key]
    return value


def spelled(place: Place) -> str:
    return ".".join(key for key in place if isinstance(key, str)) or "the body"


def kind_of(item: object) -> str:
    return str(item.get("type") or item.get("role") or list(item)[:1]) if type(item) is dict else ""


def renamed(value: Any, suffix: str) -> Any:
    if isinstance(value, list):
        return [renamed(each, suffix) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        key: each + suffix if key in NAMES and isinstance(each, str) else renamed(each, suffix)
        for key, each in value.items()
    }


def places(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    yield place, value
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            is_short = key in KEYWORDS or (key == "name" and value.get("type") == "namespace")
            if not (is_short and isinstance(each, str)):
                yield from places(each, (*place, key))


def bodies() -> Iterator[tuple[str, dict]]:
    """Yield bodies of our own, and the recorded ones if they are there, also in Gemini's form."""
    for api in PATHS:
        yield api, agent_turn(50).replace(tools=agent_turn().tools[:1]).to_wire(api)
    function = {"type": "function", "name": "tide"}
    tools = [function, {"type": "namespace", "name": "sea", "tools": [function]}]
    added = {"type": "additional_tools", "role": "developer", "tools": [function]}
    turns = [
        {"role": role, "content": [{"type": "text", "text": "Tide?"}]}
        for role in ("developer", "user", "assistant")
    ]
    yield "responses", {"model": "m", "tools": tools, "input": [added, *turns]}
    yield "chat", {"model": "m", "messages": turns}
    folder = os.environ.get("SVIR_RECORDINGS") or Path(__file__).parents[2] / "shared"
    if (recorded := Path(folder, "requests", "requests.jsonl")).exists():
        for entry in map(json.loads, recorded.read_text().splitlines()):
            yield entry["api"], entry["body"]
            with suppress(svir.Error):
                yield "gemini", Request.from_wire(entry["api"], entry["body"]).to_wire("gemini")


def cases(seed: int) -> list[Case]:
    """Return two cases for each kind of item that any body has in a list, in a seeded order."""
    chance, kinds = random.Random(seed), dict[tuple, list[tuple]]()
    for api, body in bodies():
        for place, value in places(body):
            is_properties = place[-1:] == ("properties",) and isinstance(value, dict)
            if value and (isinstance(value, list) or is_properties):
                for index, item in enumerate([None] if is_properties else value):
                    kind = api, spelled(place[:1]), spelled(place[-1:]), kind_of(item)
                    kinds.setdefault(kind, []).append((api, body, place, index))
    found = []
    for choices in kinds.values():
        for wholly in (True, False):
            api, body, place, index = chance.choice(choices)
            others = [
                (each, value)
                for each, value in places(body)
                if each != place
                and (isinstance(value, str | dict) or (type(value) is list and value))
            ]
            not_lists = tuple(each for each, value in others if not isinstance(value, list))
            beside = not_lists if wholly else (chance.choice(others)[0],)
            found.append(Case(api, body, place, index, chance.random() < 0.5, beside))
    chance.shuffle(found)
    return found


class Upstream:
    """Keeps the request, and answers with a call of its first tool."""

    request: Request | None = None

    async def call(self, request: Request) -> EventStream:
        self.request = request
        calls = [ToolCall(id="a", name=tool.name, arguments="{}") for tool in request.tools[:1]]
        usage = Usage(input=1, output=1)
        return EventStream.of(Completion(parts=["Noon.", *calls], finish="stop", usage=usage))


async def costs(api: str, body: bytes) -> dict[str, tuple[float, int]]:
    """Return each stage's CPU time, and the size of what it wrote."""
    found = {}

    async def measure(stage: str, work: Callable[[], Any]) -> Any:
        with suppress(svir.Error):  # A refusal is linear, and the next stage may still run.
            began = time.process_time()
            result = await result if isinstance(result := work(), Awaitable) else result
            seconds = time.process_time() - began
            written = (
                json.dumps(result) if type(result) is dict else getattr(result, "text", result)
            )
            found[stage] = seconds, len(written) if isinstance(written, str) else 0
            return result
        return None

    upstream = Upstream()
    transport = httpx.ASGITransport(Gateway(upstream, authenticate=None, allow=[UNKNOWN]))
    async with httpx.AsyncClient(transport=transport, base_url="http://gateway.invalid") as http:
        await measure("the gateway", partial(http.post, PATHS[api], content=body))
    decoded = await measure("from_wire", partial(Request.from_wire, api, body))
    if request := upstream.request or decoded:
        await measure("estimate_tokens", request.estimate_tokens)
        await measure("rewrite_text", partial(request.rewrite_text, str.upper))
        if stored := await measure("to_json", request.to_json):
            await measure("from_json", partial(Request.from_json, stored))
        for each in APIS_OUT:
            await measure(f"to_wire({each})", partial(request.replace(cache=True).to_wire, each))
    return found


async def suspects(case: Case) -> dict[str, float]:
    """Return the stages that grew too fast in each of three tries, with their least ratio."""
    small, large = case.grown(SIZE), case.grown(SIZE * FACTOR)
    found: dict[str, float] | None = None
    for _ in range(3):
        gc.collect()
        gc.disable()  # Its pauses fall on whichever stage happens to be running.
        before, after = await costs(case.api, small), await costs(case.api, large)
        gc.enable()
        ratios = {}
        for stage in before.keys() & after.keys():
            (time_1, size_1), (time_2, size_2) = before[stage], after[stage]
            in_time = time_2 / time_1 if time_2 > LEAST_SECONDS else 0
            ratio = max(in_time, size_2 / size_1 if size_1 else 0)
            if ratio > SUSPECT_RATIO and (found is None or stage in found):
                ratios[stage] = min(ratio, found[stage]) if found else ratio
        if not (found := ratios):
            break
    return found or {}


async def report(seed: int, most: int | None) -> bool:
    """Print each stage that is not linear, and return whether all were."""
    chosen, failed = cases(seed)[:most], 0
    gc.freeze()  # The recorded bodies would slow each collection.
    for case in chosen:
        with redirect_stderr(io.StringIO()):  # The gateway logs each body that it refuses.
            found = await suspects(case)
        if found:
            failed += 1
            stages = ", ".join(
                f"{stage} {ratio:.0f} times" for stage, ratio in sorted(found.items())
            )
            print(f"Not linear: {case}: {stages}", flush=True)
    print(f"{len(chosen) - failed} of {len(chosen)} grown bodies cost linear time (seed {seed}).")
    return not failed
