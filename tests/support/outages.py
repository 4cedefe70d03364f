"""Steady, overlapping traffic through scripted outages, with the layers on their default settings.

It runs on a virtual clock and is seeded, so no figure depends on the machine.
"""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass, field

import svir
from svir import Client, Request
from svir.layers import AdaptiveLimit, Balance, CircuitBreaker, Hedge, Retry, Timeout
from svir.testing import FakeService
from tests.support import vendors
from tests.support.vendors import Script, always, between, healthy
from tests.support.virtual_time import make_time_virtual

CALLS_A_SECOND = 10
LIMIT_A_SECOND = 5


@dataclass
class Scenario:
    """`servers` makes a script for each replica, and `layers` those that go inside Retry."""

    servers: Callable[[], list[Script]]
    layers: Callable[[], list[svir.Layer]] = list
    seconds: float = 180
    answered: float = 0
    requests: float = 3
    pace: float = 0


@dataclass
class Score:
    sent: list[tuple[float, int]] = field(default_factory=list)  # When, and to which replica.
    calls: list[tuple[float, float, bool]] = field(default_factory=list)  # Began, ended, answered.

    @property
    def answered(self) -> float:
        return sum(answered for _, _, answered in self.calls) / len(self.calls)

    @property
    def requests(self) -> float:
        return len(self.sent) / len(self.calls)

    @property
    def slowest(self) -> float:
        return max(ended - began for began, ended, _ in self.calls)

    def pace(self, since: float = 60) -> float:
        """Answers a second as a share of the limit, once any allowance for a burst is used up."""
        ends = [ended for _, ended, answered in self.calls if answered and ended > since]
        return len(ends) / (max(ends) - since) / LIMIT_A_SECOND


async def play(scenario: Scenario, *, protected: bool = True, seed: int = 0) -> Score:
    random.seed(seed)
    now, score = make_time_virtual(), Score()

    def server(index: int, script: Script) -> FakeService:
        return FakeService(lambda request: score.sent.append((now(), index)) or script(now()))

    async def call() -> None:
        began = now()
        [result] = await asyncio.gather(client.complete(Request("m")), return_exceptions=True)
        assert isinstance(result, svir.Completion | svir.Error), result
        score.calls.append((began, now(), isinstance(result, svir.Completion)))

    servers = [server(index, script) for index, script in enumerate(scenario.servers())]
    layers = [Retry(), *(scenario.layers() if protected else ())]
    client = Client(Balance(servers) if len(servers) > 1 else servers[0], layers)
    async with asyncio.TaskGroup() as calls:
        for _ in range(int(scenario.seconds * CALLS_A_SECOND)):
            calls.create_task(call())
            await asyncio.sleep(1 / CALLS_A_SECOND)
    return score


def with_breaker(script: Callable[[], Script], **targets: float) -> Scenario:
    return Scenario(lambda: [script()], lambda: [CircuitBreaker()], **targets)


def one_of_three(script: Script, *layers: svir.Layer, answered: float = 1) -> Scenario:
    replicas = [healthy, script, healthy]
    return Scenario(lambda: replicas, lambda: list(layers), answered=answered, requests=1.1)


def limited(kind: type[vendors.Limit], seconds: float, *headers: str) -> Scenario:
    return Scenario(
        lambda: [kind(int(LIMIT_A_SECOND * seconds), seconds, headers)],
        lambda: [AdaptiveLimit()],
        answered=0.99,
        requests=1.12,
        pace=0.8,
    )


FAILS = always(svir.ServerError, status=503)
REFUSES_CONNECTIONS = always(svir.TransportError, sent=False)
LIMITS = {
    "a bucket of a second": (vendors.Bucket, 1),
    "a bucket of a minute": (vendors.Bucket, 60),
    "a fixed second": (vendors.FixedWindow, 1),
    "a fixed minute": (vendors.FixedWindow, 60),
    "a sliding second": (vendors.SlidingWindow, 1),
    "a sliding ten seconds": (vendors.SlidingWindow, 10),
    "a sliding minute": (vendors.SlidingWindow, 60),
}
HEADERS = {
    "no headers": (),
    "reset": ("reset",),
    "Retry-After": ("retry-after",),
    "both": ("reset", "retry-after"),
}
SCENARIOS = {
    "Every 20th request fails at once, beside answers of 15 s": with_breaker(
        lambda: vendors.every(20, FAILS, [0.2, "High", 15, " tide."]), answered=0.99, requests=1.1
    ),
    "The same, with 15 s to the first token": with_breaker(
        lambda: vendors.every(20, FAILS, [15, "High tide."]), answered=0.99, requests=1.1
    ),
    "A dead server": with_breaker(lambda: REFUSES_CONNECTIONS, requests=0.06),
    "Every answer starts and then breaks": with_breaker(lambda: vendors.breaks, requests=0.15),
    "Requests hang for 2 s, and time out when it is over": Scenario(
        lambda: [between(10, 12, vendors.stalls)],
        lambda: [CircuitBreaker(), Timeout(first_token=20)],
        answered=1,
        requests=1.1,
    ),
    "One replica of three gives 401": one_of_three(always(svir.AuthenticationError, status=401)),
    "One gives 404": one_of_three(always(svir.BadRequestError, status=404)),
    "One has no credit": one_of_three(always(svir.QuotaExhaustedError, status=429)),
    "One gives 429 with Retry-After: 60": one_of_three(
        always(svir.RateLimitedError, status=429, retry_after=60)
    ),
    "One gives 503 with Retry-After: 60": one_of_three(
        always(svir.ServerError, status=503, retry_after=60)
    ),
    "One refuses connections": one_of_three(REFUSES_CONNECTIONS),
    "One serves a web page": one_of_three(always(svir.ProtocolError)),
    "One hangs, under a Timeout outside": one_of_three(vendors.stalls, Timeout(first_token=5)),
    "One hangs, under a Hedge": one_of_three(vendors.stalls, Hedge(1), Timeout(first_token=60)),
    "One of two gives 503 with Retry-After: 60, and the other fails now and then": Scenario(
        lambda: [always(svir.ServerError, status=503, retry_after=60), vendors.every(20, FAILS)],
        answered=1,
        requests=1.1,
    ),
    "One breaks every answer": one_of_three(vendors.breaks, answered=0.98),
    "One request in 20 gets a stray 429": Scenario(
        lambda: [vendors.at_random(0.05, always(svir.RateLimitedError, status=429))],
        lambda: [AdaptiveLimit()],
        answered=0.99,
        requests=1.12,
        pace=1.8,
    ),
    **{
        f"Twice the limit, {limit}, {sent}": limited(*LIMITS[limit], *HEADERS[sent])
        for limit in LIMITS
        for sent in HEADERS
    },
}
