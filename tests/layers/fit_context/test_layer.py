import asyncio
from decimal import Decimal
from itertools import cycle, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import SecretStr

import svir
from svir import Client, Image, Message, Request, TextFile, Tool, ToolCall, ToolResult
from svir.layers import FitContext
from svir.testing import FakeServer, FakeService, check_layer
from tests.support import ALL_CLIENTS, recorded
from tests.support.conversations import assert_calls_have_results, chat_of, tool_loop, words
from tests.support.gateway import READERS, ask, gateway, sdk_for
from tests.support.notes import notes_of


async def fitted(request, tokens, **options):
    service = FakeService("OK")
    await Client(service, [FitContext(tokens, **options)]).complete(request)
    return service.requests[0]


def with_window(tokens):
    """A server that refuses what is over its window."""
    overflow = lambda: svir.ContextOverflowError("Too long.", status=400)  # noqa: E731
    return FakeService(lambda request: overflow() if request.estimate_tokens() > tokens else "OK")


async def test_it_keeps_the_contract():
    await check_layer(lambda: FitContext(1000), unchanged=True)
    await check_layer(lambda: FitContext(1000), request=chat_of(40), unchanged=True)


async def test_a_request_that_fits_exactly_passes_unchanged():
    request = chat_of(10)
    with notes_of("fit") as notes:
        assert await fitted(request, request.estimate_tokens()) == request
    assert notes == []
    assert await fitted(request, request.estimate_tokens() - 1) != request


async def test_embeddings_pass_unchanged():
    result = await Client(FakeService(), [FitContext(5)]).embed("m", [words(100)] * 5)
    assert len(result.vectors) == 5


async def test_it_drops_the_oldest_and_keeps_what_the_model_needs():
    first, rule, task = Message.user("Plan."), Message.system("In French."), Message.user("Now go.")
    early, late = chat_of(20).messages[1:-1], tool_loop(30).messages[1:]
    messages = [first, *early[:4], rule, *early[4:], task, *late]
    request = Request("m", system="Be brief.", tools=[Tool("look")], messages=messages)
    with notes_of("fit") as notes:
        sent = await fitted(request, lambda request: 2000)
    tail = sent.messages[3:]
    assert sent == request.replace(messages=[first, rule, task, *messages[-len(tail) :]])
    assert 1000 < sent.estimate_tokens() <= 2000 and tail[0].role == "assistant"
    assert notes == [{"dropped": len(messages) - len(sent.messages)}]


async def test_a_chat_still_alternates():
    for turns in range(8, 30):
        roles = [each.role for each in (await fitted(chat_of(turns), 1000)).messages]
        assert roles == ["user", *["assistant", "user"] * (len(roles) // 2)] and len(roles) > 3


async def test_three_turns_lose_the_middle_one_and_one_turn_cannot_be_cut():
    request = Request("m").user("First.").assistant(words(500)).user("Last.")
    assert (await fitted(request, 100)).messages == request.messages[::2]
    service = FakeService()
    with pytest.raises(svir.ContextOverflowError, match="100 tokens") as caught:
        await Client(service, [FitContext(100)]).complete(Request("m").user(words(500)))
    assert not caught.value.sent and service.requests == []


async def test_the_models_unfinished_turn_stays():
    request = chat_of(20).assistant("The answer is")
    assert (await fitted(request, 300)).messages[-2:] == request.messages[-2:]


async def test_turns_of_the_user_alone_are_dropped_one_by_one():
    request = Request("m", messages=[Message.user(words(50, n)) for n in range(100)])
    assert 500 < (await fitted(request, 1000)).estimate_tokens() <= 1000


@pytest.mark.parametrize("then", [(), (Message.user("And be quick."),)])
async def test_the_middle_of_the_latest_results_is_cut_longest_first(then):
    log = f"BEGIN {words(5000)} END"
    calls = [ToolCall(id=id, name="look", arguments="{}") for id in "abc"]
    results = [
        ToolResult(call_id="a", content=log),
        ToolResult(call_id="b", content=words(50)),
        ToolResult(call_id="c", content="", attachments=[TextFile.from_bytes(log.encode(), "log")]),
    ]
    request = tool_loop(5).message(Message(role="assistant", parts=calls)).tool_results(results)
    with notes_of("fit") as notes:
        sent = await fitted(request.replace(messages=[*request.messages, *then]), 1000)
    long, short, attached = sent.messages[2].parts
    assert 990 < sent.estimate_tokens() <= 1000 and short == results[1]
    for text in (long.content, attached.attachments[0].data.decode()):
        assert text.startswith("BEGIN") and text.endswith("END") and "were cut here" in text
    assert notes == [{"dropped": 10, "shortened": True}] and sent.messages[3:] == then


async def test_a_result_that_cannot_be_cut_is_refused():
    call = ToolCall(id="a", name="look", arguments="{}")
    picture = ToolResult(call_id="a", content="", attachments=[Image.from_bytes(b"x", "image/png")])
    request = tool_loop(1).message(Message(role="assistant", parts=[call])).tool_results([picture])
    with pytest.raises(svir.ContextOverflowError):
        await fitted(request, 1000)


@st.composite
def histories(draw):
    """Turns in any order, with repeated ids, and results that come after other turns."""
    messages, waiting = [], []
    for kind in draw(st.lists(st.sampled_from("uuaaccrrs"), min_size=1, max_size=40)):
        text = words(draw(st.sampled_from([1, 10, 40, 300])), len(messages))
        if kind == "c" and (free := sorted({"x", "y", "z"} - {*waiting})):
            waiting.append(free[0])
            call = ToolCall(id=free[0], name="look", arguments=f'{{"n": {len(messages)}}}')
            messages.append(Message(role="assistant", parts=[call]))
        elif kind == "r" and waiting:
            messages.append(Message.tool_result(waiting.pop(0), text))
        else:
            role = {"a": "assistant", "s": "system"}.get(kind, "user")
            messages.append(Message(role=role, parts=[text]))
    return Request("m", messages=[*messages, *(Message.tool_result(id, "Done.") for id in waiting)])


@settings(max_examples=60)
@given(histories(), st.integers(50, 1500), st.booleans())
def test_any_history_comes_out_whole_and_within_the_window(request, tokens, with_summary):
    async def summarize(request):
        assert request.estimate_tokens() <= tokens
        assert_calls_have_results(request)
        return words(1000)

    try:
        sent = asyncio.run(fitted(request, tokens, summarize=summarize if with_summary else None))
    except svir.ContextOverflowError as error:
        assert not error.sent
        return
    assert sent.estimate_tokens() <= tokens
    assert_calls_have_results(sent)
    users = [each for each in request.messages if each.role == "user"]
    systems = [each for each in request.messages if each.role == "system"]
    assert all(each in sent.messages for each in (*users[:1], *users[-1:], *systems))


def real_agent():
    lines = [each for each in recorded("corpora") if "messages" in each]
    if not lines:
        pytest.skip("The agent conversations are not here.")
    requests = [Request.from_wire("chat", {"model": "m", **line}) for line in lines]
    return requests[0].replace(messages=[m for each in requests for m in each.messages])


@pytest.mark.parametrize(
    ("agent", "window"), [(lambda: tool_loop(120), 4000), (real_agent, 8000)], ids=["made", "real"]
)
async def test_a_long_agent_always_fits_and_mostly_repeats_the_request_before(agent, window):
    whole, service = agent(), FakeService(lambda request: "OK")
    for place, message in enumerate(whole.messages):
        if message.role == "assistant":  # A new layer each time, as in a new worker.
            client = Client(service, [FitContext(window)])
            await client.complete(whole.replace(messages=whole.messages[:place]))
    repeated = total = count = 0
    for before, request in pairwise(service.requests):
        assert_calls_have_results(request)
        tokens = request.estimate_tokens()
        assert tokens <= window
        pairs = enumerate(zip(before.messages, request.messages, strict=False))
        same = next((n for n, (old, new) in pairs if old != new), len(before.messages))
        repeated += request.replace(messages=request.messages[:same]).estimate_tokens()
        total, count = total + tokens, count + 1
    assert repeated / total >= 0.9 and total / count > 0.65 * window


async def test_after_an_overflow_it_cuts_by_a_third_and_remembers_for_that_model_and_context():
    service, request = with_window(2000), chat_of(25).replace(context={"budget": Decimal(5)})
    client = Client(service, [FitContext()])
    await client.complete(request)
    sizes = [each.estimate_tokens() for each in service.requests]
    assert sizes[0] == request.estimate_tokens() and len(sizes) > 2
    assert all(after <= before * 2 / 3 for before, after in pairwise(sizes))

    await client.complete(request.replace(context={"budget": Decimal(5)}))
    assert service.requests[len(sizes) :] == [service.requests[len(sizes) - 1]]
    for other in (request.replace(model="n"), request.replace(context={"budget": Decimal(6)})):
        service.requests.clear()
        await client.complete(other)
        assert service.requests[0] == other


async def test_an_overflow_from_a_long_max_tokens_does_not_cut_other_requests():
    def reply(request):
        is_over = request.estimate_tokens() + (request.max_tokens or 0) > 10_000
        return svir.ContextOverflowError(status=400) if is_over else "OK"

    client, long = Client(service := FakeService(reply), [FitContext()]), chat_of(25)
    await client.complete(chat_of(10).replace(max_tokens=9200))
    assert len(service.requests) > 1 and 1000 < long.estimate_tokens() < 9000
    await client.complete(long)
    assert service.requests[-1] == long


async def test_a_learned_limit_lasts_an_hour_and_holds_for_no_tenant_that_prints_alike(clock):
    service, request = FakeService(svir.ContextOverflowError(status=400), *["OK"] * 4), chat_of(25)
    client = Client(service, [FitContext()])
    for tenant, wait in (("a", 0), ("a", 0), ("b", 3601), ("a", 0)):
        await client.complete(request.replace(context={"tenant": SecretStr(tenant)}))
        await asyncio.sleep(wait)
    assert [each == request for each in service.requests] == [True, False, False, True, True]


async def test_it_gives_up_with_the_servers_error():
    for request, attempts in ((chat_of(100), 4), (Request("m").user(words(100)), 1)):
        service = with_window(10)
        with pytest.raises(svir.ContextOverflowError, match="Too long") as caught:
            await Client(service, [FitContext()]).complete(request)
        assert len(service.requests) == attempts and caught.value.sent


async def test_a_learned_limit_never_refuses_what_the_server_might_take():
    service = FakeService(svir.ContextOverflowError(status=400), "OK", "OK")
    client, long = Client(service, [FitContext(10_000)]), Request("m").user(words(5000))
    await client.complete(chat_of(5))
    await client.complete(long)
    assert service.requests[-1] == long


async def test_a_very_long_history_is_cut_too():
    sent = await fitted(tool_loop(1500, tokens=1), 1000)
    assert 500 < sent.estimate_tokens() <= 1000


@pytest.mark.parametrize(("api", "upstream"), [*zip(cycle(READERS), ALL_CLIENTS)])
async def test_it_works_behind_the_gateway(api, upstream):
    turns = [{"role": each.role, "content": each.parts[0].text} for each in chat_of(30).messages]
    async with (
        FakeServer("Noon.") as server,
        ALL_CLIENTS[upstream](server.url, layers=[FitContext(1000)]) as client,
        gateway(client) as url,
        sdk_for(api, url) as sdk,
    ):
        assert READERS[api](await ask(sdk, api, False, turns))["text"] == "Noon."
    body = str(server.requests[0].body)
    assert [turns[n]["content"] in body for n in (0, 1, -2, -1)] == [True, False, True, True]


async def async_limit(request):
    return 5


@pytest.mark.parametrize(
    "settings",
    [{"tokens": each} for each in (0, -1, 1.5, "9", True, async_limit)] + [{"summarize": "Yes"}],
)
def test_a_senseless_setting_is_refused(settings):
    with pytest.raises(svir.ConfigError):
        FitContext(**settings)
