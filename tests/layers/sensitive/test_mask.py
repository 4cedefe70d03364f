import asyncio
import json
import math
import pickle
import re

import pytest

from svir import (
    Citation,
    Client,
    Completion,
    Message,
    Native,
    Opaque,
    Reasoning,
    Request,
    ServerError,
    Text,
    ToolCall,
)
from svir.layers import Mask, Retry
from svir.testing import FakeService
from tests.support import served
from tests.support.content import CARD, EMAIL, call_in, corpus, private_key, split_at, through

ASK = Request("m").user(EMAIL)
PLACEHOLDER = re.compile(r"\[[A-Z_]+_[a-z]{12}\]")


def said(request, turn=-1):
    return request.messages[turn].parts[0].text


async def masked(mask, text=EMAIL):
    return said((await through([mask], "a", Request("m").user(text))).sent[0])


@pytest.mark.recordings
@pytest.mark.parametrize("tenth", range(10))
async def test_on_real_agents_values_stay_hidden_calls_come_back_and_prefixes_hold(tenth):
    patterns = {
        "EMAIL": r"\b[\w.]++@[\w.]+\w",
        "USER": r"\b[a-z]+_[a-z]+_\d{4}\b",
        "PAYMENT": r"\b(?:credit_card|gift_card|certificate)_\d{7}\b",
    }
    sensitive, mask, restored = re.compile("|".join(patterns.values())), Mask(patterns), 0
    for line in corpus("agent_conversations")[tenth::10]:
        whole, before, known = Request.from_wire("chat", {"model": "m", **line}), (), set()
        # The vendor plays each recorded turn as it would have written it: with placeholders.
        [as_masked] = (await through([mask], "a", whole)).sent
        assert not sensitive.search(as_masked.to_json())
        for number, turn in enumerate(whole.messages):
            if turn.role != "assistant":
                known.update(sensitive.findall(turn.to_json()))
                continue
            request = whole.replace(messages=whole.messages[:number])
            played = as_masked.messages[number].parts
            result = await through([mask], Completion(parts=played, finish="stop"), request)
            [sent] = result.sent
            assert sent.messages[: len(before)] == before
            assert sent.messages == as_masked.messages[:number]
            before = sent.messages
            for got, real in zip(result.done.parts, turn.parts, strict=True):
                values = sensitive.findall(real.to_json())
                # A value that the model made up was in no request, so it has no placeholder.
                if isinstance(real, ToolCall) and known.issuperset(values):
                    assert json.loads(got.arguments) == json.loads(real.arguments)
                    restored += len(values)
    assert restored > 0


async def test_values_come_back_in_text_and_calls_wherever_the_answer_is_split():
    mask = Mask()
    text = f"[a] [{await masked(mask)}{await masked(mask)}] [EMAIL_"
    arguments = json.dumps({"to": await masked(mask)}).replace("[", "\\u005b")
    for cut in range(len(text)):
        script = [*split_at(text, cut), *call_in(split_at(arguments, cut))]
        result = await through([mask], script, ASK)
        assert result.text == result.done.text == f"[a] [{EMAIL}{EMAIL}] [EMAIL_"
        assert result.arguments() == result.done.calls[0].arguments == json.dumps({"to": EMAIL})


async def test_a_restored_value_is_escaped_as_deeply_as_the_json_around_it():
    key = private_key(2)

    def reply(request):
        inner = json.dumps({"key": said(request)})
        return [inner, *call_in([json.dumps({"key": said(request), "file": inner})])]

    mask, request = Mask(), Request("m", response_format="json").user(key)
    done = (await through([mask], reply, request)).done
    arguments = json.loads(done.calls[0].arguments)
    assert json.loads(done.text)["key"] == arguments["key"] == key
    assert json.loads(arguments["file"]) == {"key": key}
    [sent] = (await through([mask], "a", request.assistant(done))).sent
    assert "Qz7" not in sent.to_json()


async def test_it_holds_back_only_what_may_be_the_start_of_a_placeholder():
    mask = Mask()
    placeholder = await masked(mask)
    script = ["To ", "[you] [E", "ve] " + placeholder[:9], placeholder[9:], math.inf]
    async with Client(FakeService(script), layers=[mask]).stream(ASK) as stream:
        assert [(await anext(stream)).text for _ in range(4)] == ["To ", "[you] ", "[Eve] ", EMAIL]


async def test_placeholders_are_restored_among_pieces_that_arrive_together():
    mask = Mask()
    text = f"{'To you, ' * 5}{await masked(mask)}. " * 3
    async with served([*text], layers=[mask]) as (_, client), client.stream(ASK) as stream:
        *pieces, last = [event async for event in stream]
    assert "".join(each.text for each in pieces) == last.completion.text
    assert last.completion.text == f"{'To you, ' * 5}{EMAIL}. " * 3
    assert stream.response.status == 200


async def test_text_that_came_before_a_break_is_delivered():
    result = await through([Mask()], ["To ", "you", ServerError()], ASK)
    assert (result.text, result.error.started) == ("To you", True)


async def test_a_break_while_a_call_is_held_is_retried():
    vendor = FakeService([*call_in(["{"]), ServerError()], "Noon.")
    assert (await Client(vendor, layers=[Retry(backoff=0), Mask()]).complete(ASK)).text == "Noon."


async def test_reasoning_citations_and_native_parts_keep_their_placeholders_in_later_turns_too():
    mask = Mask({"EMAIL": r"\S+@\S+", "CODE": "[A-Z]{5}"})
    placeholder = await masked(mask)
    signature = Opaque(api="messages", provider="p", data={"signature": "s"})
    parts = (
        Reasoning(placeholder, source="thinking", opaque=signature),
        Native("messages", {"type": "server_tool_use", "input": {"query": placeholder}}),
        Text(placeholder, citations=(Citation(quote=placeholder),)),
    )
    done = (await through([mask], Completion(parts=parts, finish="stop"), ASK)).done
    assert done.parts == (*parts[:2], Text(EMAIL, citations=parts[2].citations))
    [sent] = (await through([mask], "a", ASK.assistant(done).user("Thanks"))).sent
    assert sent.messages[1].parts == parts


@pytest.mark.parametrize("others", [0, 1500], ids=["few values", "many values"])
async def test_a_value_that_is_found_once_is_replaced_wherever_it_is_a_whole_word(others):
    mask = Mask({"NAME": r"(?<=name is )[^.]+"})
    request = Request("m", system="Ann Lee, not Ann Leeds or JoAnn Lee. Ann Ann Lee (Lee)")
    request = request.user("".join(f"My name is Ann {n}. " for n in range(others)) + "Hi")
    request = request.user("My name is Ann Lee. Her name is Lee.")
    result = await through([mask], "a", request)
    both, last = PLACEHOLDER.findall(said(result.sent[0]))
    assert result.sent[0].system == f"{both}, not Ann Leeds or JoAnn {last}. Ann {both} ({last})"
    assert result.notes == [("mask", {"label": "NAME", "count": others + 6})]


async def test_a_value_that_was_found_around_another_comes_back_whole():
    mask = Mask({"EMAIL": r"\w+@\w+\.com", "LOGIN": r'(?<="login": ")[^"]+'})
    request = ASK.message(Message.tool_result("c", json.dumps({"login": "é a@b.com x"})))

    def reply(request):
        return json.loads(request.messages[-1].parts[0].content)["login"]

    result = await through([mask], reply, request)
    assert "a@b" not in result.sent[0].to_json()
    assert result.done.text.endswith(" a@b.com x")


async def test_a_placeholder_depends_only_on_the_value_and_the_secret():
    first = await masked(Mask(secret="tide"))
    assert PLACEHOLDER.fullmatch(first) and first.startswith("[EMAIL_")
    assert first == await masked(Mask(secret=b"tide")) == await masked(Mask(secret="tide\r\n"))
    assert await masked(Mask(secret="tide"), f"{CARD} {EMAIL}") == (
        f"{await masked(Mask(secret='tide'), CARD)} {first}"
    )
    others = Mask(secret="ebb"), Mask(), Mask()
    assert len({first, *[await masked(each) for each in others]}) == 4


async def test_teams_that_share_a_mask_get_back_only_their_own_values():
    mask, addresses = Mask(), [f"team{n}@example.com" for n in range(20)]
    placeholders = [await masked(mask, each) for each in addresses]
    everyones = " ".join(placeholders)
    vendor = FakeService(lambda request: split_at(everyones, *range(0, 500, 17)))
    client = Client(vendor, layers=[mask])
    # Each also quotes the others' placeholders, as one that had seen them in a log could.
    requests = [Request("m").user(f"{each} {everyones}") for each in addresses]
    answers = await asyncio.gather(*map(client.complete, requests))
    for address, placeholder, done in zip(addresses, placeholders, answers, strict=True):
        assert done.text == everyones.replace(placeholder, address)


def test_the_secret_is_never_shown_or_pickled():
    mask = Mask(secret="high-water")
    assert "high-water" not in repr(mask) + repr(vars(mask))
    with pytest.raises(TypeError, match="secret"):
        pickle.dumps(mask)


async def test_a_known_address_is_replaced_before_between_and_after_other_addresses():
    text = f"{EMAIL}, a@b and {EMAIL}, then c@d, and at last {EMAIL}"
    mask = Mask({"TO": rf"(?<=To: ){re.escape(EMAIL)}"})
    [sent] = (await through([mask], "Noon.", Request("m").user(f"To: {EMAIL}", text, EMAIL))).sent
    assert EMAIL not in sent.to_json() and sent.to_json().count("[TO_") == 5


async def test_a_value_with_escapes_keeps_its_placeholder_in_an_earlier_json_answer():
    def reply(request):
        *_, last = PLACEHOLDER.findall(request.to_json())
        return json.dumps({"key": last})

    client = Client(vendor := FakeService(reply), [Mask()])
    request = Request("m", response_format="json").user(private_key(2))
    again = request.assistant(await client.complete(request)).user("Again.")
    assert json.loads((await client.complete(again)).text) == {"key": private_key(2)}
    assert len(set(PLACEHOLDER.findall(vendor.requests[1].to_json()))) == 1
