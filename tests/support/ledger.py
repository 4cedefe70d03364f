"""Compares what a SpendLimit charged each team with the bill that a scripted vendor keeps itself.

Teams' calls overlap, fail, are retried and hedged, fall back, and are left by their callers. The
vendor speaks three APIs through a mock transport, on a virtual clock, so that a model can reason
for half a minute. Run it with `python -m tests.support.ledger [calls] [seed]`.
"""

import asyncio
import json
import math
import random
import re
import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal

import httpx

import svir
from svir import Client, Request
from svir.layers import (
    Balance,
    ConcurrencyLimit,
    Fallback,
    Hedge,
    Price,
    Prices,
    Retry,
    SpendLimit,
    Timeout,
    on_note,
)
from tests.support import CLIENTS, delta, mock_http, sse
from tests.support.replies import SEARCH, WEB_SEARCH, block, item
from tests.support.virtual_time import make_time_virtual

TEAMS, CALLERS = ("maps", "search", "billing", "support"), 24
# Dollars for a million input, cached and output tokens, and for a thousand searches.
TARIFF = {"large": (5, 1, 25, 10), "small": (1, Decimal("0.1"), 4, 14)}
PRICES = Prices(
    {
        model: Price(input, output, cache_read=cached, search=search)
        for model, (input, cached, output, search) in TARIFF.items()
    }
)
TOKENS_PER_PIECE = 5


@dataclass
class Entry:
    """One line of the vendor's bill. It grows until the answer ends or the connection closes."""

    model: str
    input: int
    cached: int
    output: int = 0
    searches: int = 0
    has_answered: bool = False
    has_reported: bool = False

    @property
    def dollars(self):
        amounts = (self.input - self.cached, self.cached, self.output, self.searches * 1000)
        return Decimal(sum(map(math.prod, zip(TARIFF[self.model], amounts, strict=True)))) / 10**6


class Chat:
    can_search = False

    def opening(self, entry):
        return [delta(role="assistant")]

    def text(self, piece):
        return [delta(content=piece)]

    def ending(self, entry):
        usage = {"prompt_tokens": entry.input, "completion_tokens": entry.output}
        usage["prompt_tokens_details"] = {"cached_tokens": entry.cached}
        return [delta("stop"), {"choices": [], "usage": usage}, "[DONE]"]


class Messages:
    can_search = True

    def opening(self, entry):
        usage = {"input_tokens": entry.input - entry.cached, "output_tokens": 0}
        usage["cache_read_input_tokens"] = entry.cached
        return [{"type": "message_start", "message": {"model": entry.model, "usage": usage}}]

    def search(self, index):
        return block(index, SEARCH)

    def text(self, piece):
        return [{"type": "content_block_delta", "index": 0, "delta": {"text": piece}}]

    def ending(self, entry):
        searches = {"web_search_requests": entry.searches}
        usage = {"output_tokens": entry.output, "server_tool_use": searches}
        end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
        return [end, {"type": "message_stop"}]


class Responses:
    can_search = True

    def opening(self, entry):
        return [{"type": "response.created", "response": {"model": entry.model}}]

    def search(self, index):
        return item(index, WEB_SEARCH | {"id": f"ws_{index}"})

    def text(self, piece):
        return [{"type": "response.output_text.delta", "output_index": 0, "delta": piece}]

    def ending(self, entry):
        usage = {"input_tokens": entry.input, "output_tokens": entry.output}
        usage["input_tokens_details"] = {"cached_tokens": entry.cached}
        return [{"type": "response.completed", "response": {"usage": usage}}]


APIS = {"completions": Chat(), "messages": Messages(), "responses": Responses()}


class Vendor:
    """Bills what it has generated, and stops generating when the connection closes.

    Attributes:
        bill: For each call, an entry for each request that was not refused.
    """

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.bill = defaultdict(list)

    async def handle(self, request):
        if self.random.random() < 0.15:
            return httpx.Response(self.random.choice([400, 429, 500, 503, 503]), json={})
        input = round(len(request.content) / self.random.uniform(3.5, 4.5))
        cached = self.random.choice([0, 0, input // 2])
        entry = Entry(json.loads(request.content)["model"], input, cached)
        self.bill[re.search(r"call\d+", request.content.decode())[0]].append(entry)
        api = APIS[request.url.path.rpartition("/")[2]]
        return httpx.Response(200, content=self.answer(api, entry))

    async def answer(self, api, entry):
        chance, speed = self.random.random, self.random.uniform(50, 200)
        yield sse(*api.opening(entry))
        await asyncio.sleep(self.random.uniform(2, 8) if chance() < 0.05 else 0.2)  # In a queue.
        if chance() < 0.3:
            await self.generate(entry, speed, self.random.randint(100, 3000))  # Hidden reasoning.
        for index in range(self.random.choice([0, 0, 0, 0, 1, 3]) if api.can_search else 0):
            entry.searches, entry.has_answered = entry.searches + 1, True
            yield sse(*api.search(index + 1))
            await asyncio.sleep(0.5)
        for _ in range(self.random.randint(1, 12)):
            if chance() < 0.01:
                raise httpx.ReadError("The connection broke.")
            if chance() < 0.003:
                await asyncio.sleep(3600)  # The server hangs.
            await self.generate(entry, speed, TOKENS_PER_PIECE)
            entry.has_answered = True
            yield sse(*api.text("word" * TOKENS_PER_PIECE))
        await asyncio.sleep(0.05)
        entry.has_reported = True
        yield sse(*api.ending(entry))

    async def generate(self, entry, speed, tokens):
        now = asyncio.get_running_loop().time
        began = now()
        try:
            await asyncio.sleep(tokens / speed)
        finally:
            entry.output += min(round((now() - began) * speed), tokens)


@dataclass
class Totals:
    calls: int = 0
    billed: Decimal = Decimal(0)
    charged: Decimal = Decimal(0)

    def add(self, billed, charged):
        self.calls += 1
        self.billed += billed
        self.charged += charged

    def __str__(self):
        amounts = f"billed ${self.billed:.2f}, charged ${self.charged:.2f}"
        return f"{self.calls} calls, {amounts}, ratio {self.charged / self.billed:.2f}"


@dataclass
class Report:
    """The calls in three groups.

    Attributes:
        reported: Every attempt was refused or reported its usage.
        after_some_answer: An attempt was cut short, and each such attempt had begun its answer.
        before_any_answer: An attempt was cut short before its first event, as a hedge's loser is.
        notes: The kinds of note that the layers made.
    """

    reported: Totals = field(default_factory=Totals)
    after_some_answer: Totals = field(default_factory=Totals)
    before_any_answer: Totals = field(default_factory=Totals)
    notes: set[str] = field(default_factory=set)

    def group_of(self, entries):
        unreported = [each for each in entries if not each.has_reported]
        if not unreported:
            return self.reported
        answered = all(each.has_answered for each in unreported)
        return self.after_some_answer if answered else self.before_any_answer


async def make_call(client, request, chooser):
    manner = chooser.choice(["read"] * 6 + ["slow", "leave", "leave", "cancel"])
    patience = chooser.uniform(0, 5) if manner == "cancel" else None
    pieces = chooser.randint(1, 8) if manner == "leave" else math.inf
    with suppress(svir.Error, TimeoutError):
        async with asyncio.timeout(patience), client.stream(request) as stream:
            async for _ in stream:
                if not (pieces := pieces - 1):
                    return
                if manner == "slow":
                    await asyncio.sleep(2)


async def run(calls, seed):
    """Needs a virtual clock. Fails unless every call that reported its usage is charged exactly."""
    vendor, chooser, report = Vendor(seed), random.Random(seed + 1), Report()
    by_team, by_call = (
        SpendLimit(10**9, per=None, prices=PRICES, key=lambda request, at=at: request.context[at])
        for at in ("team", "call")
    )
    teams = {f"call{number}": chooser.choice(TEAMS) for number in range(calls)}

    async def caller(client, names):
        for name in names:
            context = {"team": teams[name], "call": name}
            request = Request("large", system=name, max_tokens=4000, context=context)
            await make_call(client, request.user("word" * chooser.randint(200, 4000)), chooser)

    async with mock_http(vendor.handle) as http:
        members = [make("https://mock.invalid", http=http) for make in CLIENTS.values()]
        spare = members[0].with_settings(model="small").with_layers(Timeout(silence=40))
        layers = [
            *(by_team, by_call, Timeout(total=90), Fallback([spare]), Retry(1), Hedge(15)),
            *(ConcurrencyLimit(CALLERS - 4), Timeout(first_token=40, silence=10)),
        ]
        names = iter(teams)
        with on_note(lambda event, fields: report.notes.add(event)):
            async with Client(Balance(members), layers) as client:
                await asyncio.gather(*(caller(client, names) for _ in range(CALLERS)))
                await asyncio.sleep(1)

    expected = dict.fromkeys(TEAMS, Decimal(0))
    for name, team in teams.items():
        entries, charged = vendor.bill[name], await by_call.spent(name)
        billed, group = sum(each.dollars for each in entries), report.group_of(entries)
        assert group is not report.reported or charged == billed, (name, charged, billed, entries)
        group.add(billed, charged)
        expected[team] += charged
    assert {team: await by_team.spent(team) for team in TEAMS} == expected
    return report


async def main(calls=10_000, seed=0):
    make_time_virtual()
    report = await run(calls, seed)
    print(f"ledger, usage reported: {report.reported}")
    print(f"  cut short after some of the answer: {report.after_some_answer}")
    print(f"  cut short before any of it: {report.before_any_answer}")


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
