"""The layers for content, money and fleets in one stack, in the order that the manual gives."""

import asyncio
import json
import math
import pickle
import re
from contextlib import asynccontextmanager
from itertools import cycle, repeat

import httpx
import pytest

from svir import (
    Client,
    Completion,
    ContextOverflowError,
    Request,
    ServerError,
    ToolCall,
    TruncatedStreamError,
    Usage,
)
from svir.layers import (
    Balance,
    Buffer,
    Cache,
    FairQueue,
    FitContext,
    Guard,
    Mask,
    MemoryStore,
    Price,
    Prices,
    PromptPrefix,
    Retry,
    Router,
    SpendLimit,
)
from svir.server import Gateway
from svir.testing import FakeService, check_layer
from tests.support import ALL_CLIENTS, answer, served
from tests.support.content import EMAIL, leaks
from tests.support.gateway import PATHS, body
from tests.support.gemini_sdk import path_of

SERVED = [*PATHS, "gemini"]
TICKET = "SEC-7391"
QUESTION = Request("m", context={"team": "maps"}).user(f"Write to {EMAIL}.")
DOLLAR_A_TOKEN = Prices({"m": Price(0, 1_000_000)})


def team(request):
    return request.context.get("team")


class Stack:
    """Makes the layers, and keeps those that a test asks about."""

    def __init__(self, *, window=2000, summarize=None, store=None):
        self.spending = SpendLimit(
            10**6, key=team, prices=DOLLAR_A_TOKEN, max_wait=None, estimate=lambda request: 50
        )
        self.slots = FairQueue(2, key=team)
        self.layers = [
            Guard({"TICKET": r"SEC-\d{4}"}, action="redact", hold=16),
            Mask(),
            Cache(store),
            FitContext(window, summarize=summarize),
            self.spending,
            self.slots,
            Retry(backoff=0),
            Buffer(),
        ]

    def wrap(self, inner):
        for each in reversed(self.layers):
            inner = each.wrap(inner)
        return inner

    def over(self, *replicas):
        return Client(Router({"m*": Balance(replicas, key=PromptPrefix())}), self.layers)

    async def settled(self, key="maps"):
        status = await self.spending.status(key)
        assert (status.reserved, self.slots.snapshot()["running"]) == (0, 0)
        return status.settled


def placeholder_in(text):
    assert leaks(EMAIL, text, length=6) == []
    return re.search(r"\[EMAIL_\w+\]", text)[0]


def mailing(sent):
    """An answer of five tokens, which repeats the request's placeholder and adds a secret."""
    to = placeholder_in(sent)
    call = ToolCall(id="call_1", name="send", arguments=json.dumps({"to": to, "about": TICKET}))
    parts = [f"I told {to} about {TICKET}.", call]
    return Completion(parts=parts, finish="tool_calls", usage=Usage(input=9, output=5))


@asynccontextmanager
async def callers_of(client, api):
    """Give a function that posts a conversation of alternating turns to a gateway."""

    async def post(*texts, stream, key="maps"):
        if api == "gemini":
            turns = [
                {"role": ("user", "model")[n % 2], "parts": [{"text": text}]}
                for n, text in enumerate(texts)
            ]
            path, fields = path_of(stream), {"contents": turns}
        else:
            turns = [
                {"role": ("user", "assistant")[n % 2], "content": text}
                for n, text in enumerate(texts)
            ]
            path, fields = PATHS[api], body(api, turns, stream=stream)
        reply = await http.post(path, json=fields, headers={"authorization": f"Bearer {key}"})
        assert reply.status_code == 200, reply.text
        return reply.text

    keys = {name: {"team": name} for name in ("maps", "ads")}
    transport = httpx.ASGITransport(Gateway(client, authenticate=keys))
    async with httpx.AsyncClient(transport=transport, base_url="http://gateway.invalid") as http:
        yield post


async def test_the_whole_stack_keeps_the_rules_of_a_layer():
    await check_layer(Stack, request=QUESTION, unchanged=True)


@pytest.mark.parametrize(
    ("api", "upstream", "always_stream"),
    [
        *zip(cycle(SERVED), ALL_CLIENTS, repeat(True)),
        *zip(cycle(reversed(SERVED)), ALL_CLIENTS, repeat(False)),
    ],
)
async def test_each_team_pays_once_and_nothing_leaks(api, upstream, always_stream):
    def reply(request):
        return mailing(json.dumps(request.body))

    stack = Stack(window=400)
    turns = [f"Write to {EMAIL}.", *["The Moon pulls. " * 20, "And then?"] * 10]
    async with (
        served(reply, api=upstream, always_stream=always_stream) as (vendor, replica),
        callers_of(stack.over(replica), api) as post,
    ):
        replies = await asyncio.gather(*(post(*turns, stream=each) for each in (False, True)))
        replies += [await post(*turns, stream=each) for each in (True, False)]
        replies.append(await post(*turns, stream=True, key="ads"))
    assert len(vendor.requests) == 2 and json.dumps(vendor.requests[0].body).count("pulls") < 100
    for each in replies:
        assert EMAIL in each and "[TICKET]" in each and not re.search("EMAIL_|SEC-", each)
    assert (await stack.settled("maps"), await stack.settled("ads")) == (5, 5)


async def test_a_break_and_an_overflow_are_both_mended_for_all_who_share_the_call(clock):
    broken = ["Half an answ", 0.5, TruncatedStreamError()]
    vendor = FakeService(ContextOverflowError(), broken, lambda request: mailing(request.to_json()))
    request = QUESTION
    for _ in range(10):
        request = request.assistant("The Moon pulls. " * 20).user("And then?")
    client = (stack := Stack()).over(vendor)
    answers = await asyncio.gather(*(client.complete(request) for _ in range(10)))
    assert {each.text for each in answers} == {f"I told {EMAIL} about [TICKET]."}
    assert len(vendor.requests) == 3 and sum(bool(each.charges) for each in answers) == 1
    assert await stack.settled() == sum(c.usage.output for a in answers for c in a.charges) > 5


@pytest.mark.parametrize("limit_is_outermost", [False, True])
async def test_a_shared_answer_is_charged_in_full_once_its_first_caller_has_left(
    clock, limit_is_outermost
):
    text = "High tide is at noon, and low tide is at six. "
    stack = Stack()
    if limit_is_outermost:
        stack.layers.insert(0, stack.layers.pop(stack.layers.index(stack.spending)))
    client = stack.over(FakeService([text, 0.5, text, answer(text * 2, output=40)]))
    async with client.stream(QUESTION) as first:
        await anext(first)
        second = await client.stream(QUESTION)
    assert (await second.completion()).text == text * 2
    await asyncio.sleep(1)
    assert await stack.settled() == 40
    assert (await client.complete(QUESTION)).charges == ()


async def test_callers_that_all_leave_free_their_money_and_their_slots(clock):
    client = (stack := Stack()).over(FakeService(lambda request: ["High tide " * 9, math.inf]))

    async def read(number):
        async with client.stream(QUESTION.user(str(number % 4))) as stream:
            await stream.completion()

    calls = [asyncio.create_task(read(number)) for number in range(12)]
    await asyncio.sleep(0.5)
    for each in calls:
        each.cancel()
    await asyncio.gather(*calls, return_exceptions=True)
    assert 0 < await stack.settled() < 100
    assert {each.get("waiting", 0) for each in client.snapshot()} == {0}


async def test_neither_the_summarizer_nor_the_store_sees_a_masked_value():
    class Shelf(MemoryStore):
        async def put(self, key, value, ttl):
            stored.append(value.decode())
            await super().put(key, value, ttl)

    async def summarize(dropped):
        return (await client.complete(dropped.user("Summarize."))).text

    stored, vendor = [], FakeService(lambda request: answer(placeholder_in(request.to_json())))
    client = (stack := Stack(window=400, summarize=summarize, store=Shelf())).over(vendor)
    request = Request("m", context={"team": "maps"}).user("Hello.")
    for _ in range(8):
        request = request.assistant(f"Ask {EMAIL}. " + "The Moon pulls. " * 20).user("And then?")
    assert (await client.complete(request)).text == EMAIL
    assert len(stored) == len(vendor.requests) > 1 and all(map(placeholder_in, stored))
    assert await stack.settled() == 5 * len(vendor.requests)


async def test_embeddings_pass_through_masked_and_are_cached_text_by_text():
    client = Stack().over(vendor := FakeService(ServerError()))
    first = await client.embed("m", [EMAIL, "ebb"], context={"team": "maps"})
    second = await client.embed("m", ["flood", EMAIL], context={"team": "maps"})
    assert first.vectors[0] == second.vectors[1] and placeholder_in(vendor.requests[0].to_json())
    assert [len(each.messages) for each in vendor.requests] == [2, 2, 1]


@pytest.mark.parametrize("layer", [Cache(), FitContext(1000)], ids=repr)
async def test_a_small_call_does_not_wait_for_the_work_on_a_large_one(layer):
    large = Request("large").user("Hello.").assistant("tide " * 200_000).user("And then?")
    client = Client(vendor := FakeService(lambda request: "Noon."), [layer])
    await asyncio.gather(client.complete(large), client.complete(QUESTION))
    assert [each.model for each in vendor.requests] == ["m", "large"]


async def summarize_briefly(dropped):
    return "They spoke of tides."


async def test_the_layers_for_content_can_be_sent_to_another_process():
    layers = [Guard(action="redact"), Cache(), FitContext(200, summarize=summarize_briefly)]
    client = Client(vendor := FakeService("Noon."), pickle.loads(pickle.dumps(layers)))
    await client.complete(QUESTION.assistant("The Moon pulls. " * 99).user("And then?"))
    assert "[EMAIL]" in (sent := vendor.requests[0].to_json()) and "They spoke" in sent
