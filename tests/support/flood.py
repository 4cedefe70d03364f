"""A simulation of teams that share a few slots while one floods them, on the virtual clock."""

import asyncio
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from svir import Client, Completion, Layer, Request, Usage
from svir.testing import FakeService
from tests.support.virtual_time import make_time_virtual

SLOTS = 8
TOKENS_A_SECOND = 500  # Of one slot.


@dataclass(frozen=True)
class Team:
    """Calls arrive at random between `start` and `stop`, and average `tokens` each.

    `load` is what the team asks for, as a multiple of all the slots' capacity. `estimate` is the
    size of its prompts by their text, as a multiple of the tokens that its calls really use.
    """

    name: str
    load: float
    tokens: int = 2000
    weight: float = 1
    estimate: float = 0.5
    start: float = 0
    stop: float = float("inf")


@dataclass(frozen=True)
class Served:
    team: str
    arrived: float
    began: float
    tokens: int


def team_of(request: Request) -> str:
    return request.context["team"].name


def weight_of(request: Request) -> float:
    return request.context["team"].weight


async def play(layer: Layer, teams: Sequence[Team], seconds: float, seed: int = 0) -> list[Served]:
    """Return the calls that got a slot within `seconds`."""
    now, served = make_time_virtual(), []

    def reply(request: Request) -> list:
        tokens = request.context["tokens"]
        served.append(Served(team_of(request), request.context["arrived"], now(), tokens))
        usage = Usage(input=tokens // 2, output=tokens - tokens // 2)
        return [tokens / TOKENS_A_SECOND, Completion(parts=["Noon."], finish="stop", usage=usage)]

    async def send(team: Team) -> None:
        chance = random.Random(f"{seed} {team.name}")
        rate = team.load * SLOTS * TOKENS_A_SECOND / team.tokens
        await asyncio.sleep(team.start)
        while now() < team.stop:
            tokens = round(team.tokens * chance.uniform(0.2, 1.8))
            context = {"team": team, "tokens": tokens, "arrived": now()}
            request = Request("m", context=context).user("tide" * round(tokens * team.estimate))
            tasks.append(asyncio.create_task(client.complete(request)))
            await asyncio.sleep(chance.expovariate(rate))

    async with Client(FakeService(reply), [layer]) as client:
        tasks = [asyncio.create_task(send(team)) for team in teams]
        await asyncio.sleep(seconds)
        in_time = list(served)
        for task in reversed(tasks):
            task.cancel()
        results = await asyncio.gather(*tasks, return_exceptions=True)
    assert not any(isinstance(result, Exception) for result in results)
    return in_time


def shares(served: Sequence[Served], start: float, stop: float) -> dict[str, float]:
    """Return each team's share of the tokens that were served between two times."""
    tokens = Counter[str]()
    for call in served:
        overlap = min(call.began + call.tokens / TOKENS_A_SECOND, stop) - max(call.began, start)
        tokens[call.team] += max(overlap, 0) * TOKENS_A_SECOND
    return {team: used / tokens.total() for team, used in tokens.items()}


def waits(served: Sequence[Served], team: str, since: float = 0) -> list[float]:
    return [c.began - c.arrived for c in served if c.team == team and c.arrived >= since]
