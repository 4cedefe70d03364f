"""`rewrite_answer` as a user's own guardrail uses it, and the marks that `map_text` keeps."""

import re

import pytest

import svir
from svir import Client, Completion, ConfigError, Opaque, RejectedError, Text
from svir.layers import rewrite_answer
from svir.server import http_client
from svir.testing import FakeService, check_layer
from tests.support import answer
from tests.support.content import call_in, thought, through
from tests.support.gateway import READERS, ask, sdk_for


def find_numbers(text):
    return [(*match.span(), "NUMBER") for match in re.finditer(r"\b\d{8}\b", text)]


def guardrail(detect=find_numbers, replace=lambda value, label: "…" + value[-2:], **options):
    @svir.layer
    async def last_digits(request, inner):
        return await rewrite_answer(inner, request, detect, replace, **options)

    return last_digits


async def test_a_guardrail_covers_text_reasoning_and_calls():
    script = [*map(thought, "a 12345678"), *"b 12345678", *call_in('{"n": 12345678}')]
    result = await through([guardrail(hold=8)], script)
    assert (result.reasoning, result.text, result.arguments()) == ("a …78", "b …78", '{"n": "…78"}')
    await check_layer(guardrail)


async def test_replace_is_not_called_for_a_match_that_more_text_undoes():
    def refuse(value, label):
        raise RejectedError(label, reason="number")

    for padding in range(20):
        text = " " * padding + "123456789 is too long."
        assert (await through([guardrail(replace=refuse, hold=8)], list(text))).text == text
    assert (await through([guardrail(replace=refuse)], "12345678")).error.reason == "number"


async def test_a_function_may_say_how_much_to_hold():
    def last_word(text):
        return len(re.search(r"\w*\Z", text)[0])

    result = await through([guardrail(hold=last_word)], ["a 1234", "5678", " b", "c"])
    assert result.events == [Text("a "), Text("…78 "), Text("bc")]


@pytest.mark.parametrize(
    "options",
    [
        {"hold": 0},
        {"detect": {"A": "a"}},
        {"detect": lambda text: [(0, 99, "A")]},
        {"replace": lambda value, label: None},
    ],
)
async def test_a_mistake_in_a_guardrail_is_an_error_and_lets_nothing_out(options):
    result = await through([guardrail(**options)], "12345678")
    assert isinstance(result.error, ConfigError) and result.events == []


def mapped(function):
    @svir.layer
    async def map_text(request, inner):
        return (await inner.call(request)).map_text(function)

    return map_text


async def same(pieces):
    async for piece in pieces:
        yield piece


async def all_at_the_end(pieces):
    yield ""
    yield "".join([piece async for piece in pieces])


async def by_letter(pieces):
    async for piece in pieces:
        for letter in piece:
            yield letter


LAYERS = [mapped(same), mapped(all_at_the_end), mapped(by_letter), guardrail(hold=2)]


async def streamed(layer, done, api):
    client = Client(FakeService(done), layers=[layer])
    async with sdk_for(api, http_client=http_client(client)) as sdk:
        return await ask(sdk, api, stream=True)


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_refusal_is_still_relayed_as_one(layer, api):
    read = READERS[api](await streamed(layer, answer("I cannot.", finish="refusal"), api))
    assert (read["finish"], read["text"]) == ("refusal", "I cannot.")


@pytest.mark.parametrize("layer", LAYERS)
async def test_a_message_is_still_relayed_under_its_own_id(layer):
    text = Text("At noon.", opaque=Opaque(api="responses", provider="p", data={"id": "msg_7"}))
    reply = await streamed(layer, Completion(parts=[text], finish="stop"), "responses")
    assert [item["id"] for item in reply["output"]] == ["msg_7"]
