import asyncio
from collections import Counter

import pytest

import svir
from svir import Client, Image, Message, Request
from svir.layers import FitContext
from svir.testing import FakeService
from tests.support import answer
from tests.support.conversations import chat_of, tool_loop, words

WINDOW = 2000


class Summarizer:
    def __init__(self, tokens=20):
        self.requests, self.tokens = [], tokens

    async def __call__(self, request):
        assert request.estimate_tokens() <= WINDOW
        self.requests.append(request)
        number = len(self.requests)
        await asyncio.sleep(0)
        return words(self.tokens, f"summary {number}")

    def turns_seen(self):
        return Counter(m for each in self.requests for m in each.messages if not is_summary(m))


def is_summary(message):
    return "<summary" in getattr(message.parts[0], "text", "")


def stack(summarize):
    service = FakeService(lambda request: answer())
    return service, Client(service, [FitContext(WINDOW, summarize=summarize)])


async def test_as_a_conversation_grows_each_dropped_turn_is_summarized_once():
    # The second task stays pinned while the cut passes it, and is dropped only after the third.
    loop = tool_loop(90).messages
    messages = [*loop[:11], Message.user("Task 2."), *loop[11:121], Message.user("3."), *loop[121:]]
    service, client = stack(summarizer := Summarizer())
    for place, message in enumerate(messages):
        if message.role == "assistant":
            await client.complete(Request("m", messages=messages[:place]))
    last = service.requests[-1].messages
    assert summarizer.turns_seen() == Counter(m for m in messages[:-2] if m not in last)
    assert (
        last[0] == messages[0] and f"<summary {len(summarizer.requests)}>" in last[1].parts[0].text
    )
    for number, request in enumerate(summarizer.requests[1:], 1):
        assert f"<summary {number}>" in request.messages[0].parts[0].text
    assert len(summarizer.requests) < 20
    assert max(each.estimate_tokens() for each in service.requests) <= WINDOW


async def test_a_new_worker_catches_up_in_requests_that_fit_and_long_summaries_are_cut():
    service, client = stack(summarizer := Summarizer(tokens=5000))
    await client.complete(request := chat_of(60))
    [sent] = service.requests
    assert len(summarizer.requests) > 5 and sent.estimate_tokens() <= WINDOW
    assert summarizer.turns_seen() == Counter(m for m in request.messages if m not in sent.messages)
    assert sum(map(is_summary, sent.messages)) == 1


@pytest.mark.parametrize("huge", [words(50_000), Image.from_bytes(b"x", "image/png")], ids=type)
async def test_a_dropped_turn_that_is_larger_than_the_window_is_cut_for_the_summary(huge):
    service, client = stack(summarizer := Summarizer())
    await client.complete(
        chat_of(1).assistant("Yes?").user(huge, huge).assistant("So?").user("Go.")
    )
    assert summarizer.requests and any(map(is_summary, service.requests[0].messages))


async def test_overlapping_calls_share_a_summary_only_within_a_context():
    service, client = stack(summarizer := Summarizer())
    requests = [chat_of(11).replace(context={"team": team}) for team in "ab" * 5]
    await asyncio.gather(*map(client.complete, requests))
    assert sorted(each.context["team"] for each in summarizer.requests) == ["a", "b"]
    assert len({(each.context["team"], each.messages[1]) for each in service.requests}) == 2


async def test_the_summary_is_another_call_and_may_use_the_same_client():
    async def summarize(request):
        assert dict(request.headers) == {}
        return (await client.complete(request.user("Summarize. " + words(1200)))).text

    service, client = stack(summarize)
    done = await client.complete(chat_of(15).with_headers({"authorization": "Bearer mine"}))
    assert len(service.requests) > 1 and len(done.charges) == 1
    assert max(each.estimate_tokens() for each in service.requests) <= WINDOW


async def test_a_summary_that_fails_fails_the_call_and_is_asked_for_again():
    results = [svir.ContextOverflowError("The summary failed."), None, "Tides."]

    async def summarize(request):
        if isinstance(result := results.pop(0), Exception):
            raise result
        return result

    service, client = stack(summarize)
    with pytest.raises(svir.ContextOverflowError, match="The summary failed"):
        await client.complete(chat_of(11))
    with pytest.raises(svir.ConfigError, match="must return a str"):
        await client.complete(chat_of(11))
    assert service.requests == []
    await client.complete(chat_of(11))
    assert service.requests[0].messages[1].parts[0].text.endswith("Tides.")


async def test_the_snapshot_counts_the_calls_that_wait_for_a_summary(clock):
    fit = FitContext(WINDOW, summarize=lambda request: asyncio.sleep(5, "They spoke."))
    client = Client(FakeService(lambda request: "OK"), [fit])
    calls = asyncio.gather(*(client.complete(chat_of(11)) for _ in range(3)))
    await asyncio.sleep(1)
    assert client.snapshot()[0]["waiting"] == 3
    await calls
    assert client.snapshot()[0]["waiting"] == 0
