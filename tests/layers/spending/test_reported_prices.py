"""A price follows what the reply reports."""

import json
import pickle
from contextlib import suppress
from decimal import Decimal

import genai_prices
import httpx
import pytest

import svir
from svir import Charge, Client, Native, Request, Usage
from svir.layers import Price, Prices
from svir.testing import FakeService
from tests.support import (
    ALL_CLIENTS,
    REQUEST,
    Pieces,
    answer,
    body_of,
    chat,
    delta,
    frames,
    mock_http,
    recorded,
    sse,
)
from tests.support.replies import (
    CLOUD_SEARCHES,
    SEARCH,
    WEB_SEARCH,
    block,
    candidate,
    content_block,
    item,
    message,
    response,
)

FREE_TOKENS = Prices({"m": Price(0, 0, search=1000)})  # So a cost is a number of searches.
TOKENS = {"input_tokens": 10_000, "output_tokens": 1000}
CHAT_USAGE = {"usage": {"prompt_tokens": 10_000, "completion_tokens": 1000}}
GEMINI_USAGE = {"promptTokenCount": 10_000, "candidatesTokenCount": 1000}


async def charge_of(api, body, model="m", *, url="https://mock.invalid", cut=False, extra=None):
    """The charge of a reply from a mock transport. With `cut`, the connection breaks after it."""
    outcomes = []
    async with (
        mock_http(lambda request: httpx.Response(200, stream=Pieces([body], cut))) as http,
        ALL_CLIENTS[api](url, http=http, api_key="made-up") as client,
        client.stream(Request(model, extra=extra or {}).user("When?")) as stream,
    ):
        stream.on_end(outcomes.append)
        with suppress(svir.Error):
            await stream.completion()
    assert (outcomes[0].error is not None) == cut
    return outcomes[0].charges[0]


def list_price(model, provider, context=None, **tokens):
    usage = genai_prices.Usage(**(tokens or TOKENS))
    cost = genai_prices.calc_price(usage, model, provider_id=provider, price_context=context)
    return cost.total_price


def searched(*changes):
    items = [WEB_SEARCH | {"id": f"ws_{n}"} | each for n, each in enumerate(changes)]
    return [event for index, body in enumerate(items) for event in item(index, body)]


def grounded(*queries):
    found = {"webSearchQueries": queries}
    return sse(candidate({"text": "Noon."}, finish="STOP", groundingMetadata=found))


def conversed_with(**metadata):
    usage = {"inputTokens": 10_000, "outputTokens": 1000}
    end = [("messageStop", {"stopReason": "end_turn"}), ("metadata", {"usage": usage, **metadata})]
    return frames(*content_block(0, {"text": "Noon."}), *end)


def claude(model, **usage):
    return message(usage=TOKENS | usage).replace(b'"m"', json.dumps(model).encode())


TWO_CLAUDE_SEARCHES = [*block(0, SEARCH), *block(1, SEARCH)]
GROQ_SEARCH = delta(executed_tools=[{"index": 0, "type": "search"}])


@pytest.mark.parametrize(
    ("api", "body", "searches"),
    [
        ("responses", response(*searched({}, {}, {})), 3),
        ("responses", response(*searched({"status": "failed"}, {"action": {"type": "open"}})), 0),
        ("responses", response(*searched({}), tool_usage={"web_search": {"num_requests": 4}}), 4),
        ("responses", response(*searched({}), tool_usage={"web_search": {"num_requests": -4}}), 1),
        ("responses", response(*searched({}), tool_usage="many", service_tier=[1]), 1),
        ("messages", message(*TWO_CLAUDE_SEARCHES), 2),
        (
            "messages",
            message(*TWO_CLAUDE_SEARCHES, usage={"server_tool_use": {"web_search_requests": 1}}),
            1,
        ),
        ("chat", chat(GROQ_SEARCH, GROQ_SEARCH, delta(content="Noon.")), 1),
        ("chat", chat({"usage": CHAT_USAGE["usage"] | {"num_search_queries": 5}}), 5),
        ("gemini", grounded("tides", "", "tides", "moon"), 2),
        ("gemini", CLOUD_SEARCHES["gemini"], 0),
        ("converse", CLOUD_SEARCHES["converse"], 1),
    ],
    ids=lambda value: "reply" if isinstance(value, bytes) else value,
)
async def test_searches_are_charged_on_every_api(api, body, searches):
    assert FREE_TOKENS.cost(await charge_of(api, body)) == searches


@pytest.mark.parametrize(
    ("api", "events"), [("responses", searched({}, {})), ("messages", TWO_CLAUDE_SEARCHES)]
)
async def test_an_answer_that_was_cut_short_is_charged_for_the_searches_so_far(api, events):
    assert FREE_TOKENS.cost(await charge_of(api, sse(*events), cut=True)) == 2


async def test_gemini_2_bills_a_prompt_that_searched_and_gemini_3_each_query():
    for model, usd in (("gemini-2.5-flash", "0.035"), ("gemini-3-flash-preview", "0.028")):
        charge = await charge_of("gemini", grounded("tides", "moon"), model)
        assert Prices({model: Price(0, 0)}).cost(charge) == Decimal(usd)


@pytest.mark.parametrize(
    ("prices", "usd"),
    [
        (Prices({"m": Price(0, 0)}), "0.01"),
        (Prices({"m": Price(0, 0, search=0)}), "0"),
        (Prices(default=Price(0, 0)), "0.01"),
        (Prices(default=Price(0, 0, search="2.5")), "0.0025"),
    ],
)
async def test_a_search_costs_a_cent_unless_it_has_a_price(prices, usd):
    assert prices.cost(await charge_of("responses", response(*searched({})))) == Decimal(usd)


async def test_file_searches_and_generated_images_are_charged():
    events = item(0, {"type": "file_search_call", "id": "fs_1"})
    images = {"image_gen": {"input_tokens": 100, "output_tokens": 4000}}
    charge = await charge_of("responses", response(*events, tool_usage=images))
    image = list_price("gpt-image-1", "openai", input_tokens=100, output_tokens=4000)
    assert FREE_TOKENS.cost(charge) == image + Decimal("0.0025")


def gemini_with(**report):
    return sse(candidate({"text": "a"}, finish="STOP") | {"usageMetadata": GEMINI_USAGE | report})


@pytest.mark.parametrize(
    ("api", "body", "model", "provider", "tier"),
    [
        ("chat", chat(CHAT_USAGE | {"service_tier": "priority"}), "gpt-5", "openai", "priority"),
        ("responses", response(usage=TOKENS, service_tier="flex"), "gpt-5", "openai", "flex"),
        ("messages", claude("claude-opus-5", speed="fast"), "claude-opus-5", "anthropic", "fast"),
        ("gemini", gemini_with(serviceTier="flex"), "gemini-4-argon", "google", "flex"),
        (
            "gemini",
            gemini_with(trafficType="ON_DEMAND_PRIORITY"),
            "gemini-4-argon",
            "google",
            "priority",
        ),
    ],
    ids=lambda value: "reply" if isinstance(value, bytes) else value,
)
async def test_a_tier_has_its_list_price_and_changes_a_row_alike(api, body, model, provider, tier):
    charge = await charge_of(api, body, model)
    listed = list_price(model, provider, {"service_tier": tier, "speed": tier})
    assert Prices().cost(charge) == listed != list_price(model, provider)
    in_table = Prices({model: Price(1, 0)}).cost(charge)
    assert in_table == Decimal("0.01") * listed / list_price(model, provider)


async def test_the_tier_that_was_asked_for_counts_only_until_the_reply_reports_one():
    asked = {"extra": {"service_tier": "priority"}}
    downgraded = chat(CHAT_USAGE | {"service_tier": "default"})
    whole = await charge_of("chat", downgraded, "gpt-5", **asked)
    assert Prices().cost(whole) == list_price("gpt-5", "openai")
    cut = await charge_of("chat", sse(delta(content="a")), "gpt-5", cut=True, **asked)
    assert cut.service_tier == "priority"


async def test_a_gateway_callers_tier_counts_in_an_answer_that_was_cut_short():
    body = {"model": "m", "messages": [{"role": "user", "content": "a"}], "service_tier": "flex"}
    service = FakeService(["a", svir.ServerError()])
    async with Client(service).stream(Request.from_wire("chat", body)) as stream:
        stream.on_end((outcomes := []).append)
    assert outcomes[0].charges[0].service_tier == "flex"


def iteration(kind, input, output, **fields):
    return {"type": kind, "input_tokens": input, "output_tokens": output, **fields}


ANSWER = iteration("message", 10_000, 1000)


@pytest.mark.parametrize(
    ("iterations", "usd"),
    [
        ([ANSWER], "0.012"),
        ([iteration("compaction", 100_000, 500), ANSWER], "0.113"),
        ([iteration("compaction", 100_000, 500)], "0.113"),
        ([iteration("compaction", 100_000, 500), iteration("message", 1, 1)], "0.113"),
        ([iteration("compaction", 0, 1000, model="wise"), ANSWER], "0.112"),
        ([iteration("advisor_message", 1000, 100, model="wise"), ANSWER], "0.032"),
        ([iteration("advisor_message", 1000, 0, model="unknown"), ANSWER], "0.042"),
        ([ANSWER, iteration("fallback_message", 10_000, 1000, model="wise")], "0.212"),
        (
            [ANSWER | {"output_tokens": 0}, ANSWER | {"type": "fallback_message", "model": "wise"}],
            "0.2",
        ),
        ([iteration("compaction", -5, "many", model=[]), None, ANSWER], "0.012"),
    ],
)
async def test_each_iteration_is_charged_at_the_price_of_its_model(iterations, usd):
    prices = Prices({"m": Price(1, 2), "wise": Price(10, 100)})
    charge = await charge_of("messages", claude("m", iterations=iterations))
    assert prices.cost(charge) == Decimal(usd)


RECORDED = [each for each in recorded("replies") if '"iterations"' in each.get("body", "")]


@pytest.mark.parametrize("case", RECORDED, ids=[case["name"] for case in RECORDED])
async def test_recorded_iterations_cost_the_sum_of_their_list_prices(case):
    charge, expected = await charge_of("messages", body_of(case)), 0
    for each in charge.usage.extra["iterations"]:
        reply = {"model": each.get("model", charge.model), "usage": each}
        usage = genai_prices.extract_usage(reply, provider_id="anthropic")
        expected += usage.calc_price().total_price
    assert Prices().cost(charge) == expected


@pytest.mark.parametrize(
    ("url", "provider", "model"),
    [
        ("https://api.cerebras.ai/v1", "cerebras", "gpt-oss-120b"),
        ("https://api.githubcopilot.com", "github-copilot", "gpt-5-mini"),
        ("https://router.huggingface.co/groq/v1", "huggingface_groq", "openai/gpt-oss-120b"),
        ("https://oai.endpoints.kepler.ai.cloud.ovh.net/v1", "ovhcloud", "gpt-oss-120b"),
    ],
)
async def test_a_listed_host_has_its_own_prices_and_keeps_its_provider_name(url, provider, model):
    charge = await charge_of("chat", chat(CHAT_USAGE), model, url=url)
    assert (Prices().cost(charge), charge.provider) == (list_price(model, provider), "openai")


async def test_a_prompt_routers_call_has_the_price_of_the_model_that_it_chose():
    chosen = "arn:aws:bedrock:us-east-1:000000000000:inference-profile/us.amazon.nova-lite-v1:0"
    body = conversed_with(trace={"promptRouter": {"invokedModelId": chosen}})
    charge = await charge_of("converse", body, "router")
    assert Prices().cost(charge) == list_price("amazon.nova-lite-v1:0", "aws")
    for name in (chosen, "us.amazon.nova-lite-v1:0", "amazon.nova-lite-v1:0"):
        assert Prices({name: Price(100, 0), "router": Price(0, 0)}).cost(charge) == 1


async def test_a_users_own_service_is_priced_by_its_completion():
    done = answer(extra={"service_tier": "flex"}).replace(parts=[Native("responses", WEB_SEARCH)])
    [charge] = (await Client(FakeService(done)).complete(REQUEST)).charges
    assert (FREE_TOKENS.cost(charge), charge.service_tier) == (1, "flex")


def test_new_fields_survive_a_pickle_and_a_bad_search_price_is_refused():
    price = Price(1, 2, search=5)
    charge = Charge(
        provider=None, model="m", usage=Usage(input=0, output=0), tool_usage={"web_searches": 200}
    )
    price, charge = pickle.loads(pickle.dumps((price, charge)))
    assert Prices({"m": price}).cost(charge) == 1
    with pytest.raises(svir.ConfigError, match=r"Price\.search"):
        Price(1, 2, search=-1)
