import decimal
import json
import subprocess
import sys
from contextlib import suppress
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

import svir
from svir import Charge, Client, EventStream, Request, Usage
from svir.layers import Price, Prices, Retry, Router, on_note
from svir.testing import FakeService
from tests.support import answer, read, recorded, sse
from tests.support.replies import candidate
from tests.support.telemetry import Telemetry

TABLE = Prices({"m": Price(2, 10, cache_read=0.1)})


def cost(prices=TABLE, model="m", provider=None, **usage):
    return prices.cost(
        Charge(
            provider=provider, model=model, usage=Usage(**{"input": 1000, "output": 100} | usage)
        )
    )


def test_a_cost_is_exact_whatever_the_applications_decimal_context():
    with decimal.localcontext(prec=2):
        assert cost(cache_read=333, cache_write=100) == Decimal("0.0023673")


@pytest.mark.parametrize(
    ("extra", "usd"),
    [
        ({"cost": 0.1}, "0.1"),
        ({"cost": {"total_cost": 0.2}}, "0.2"),
        ({"cost_in_usd_ticks": 5_000_000}, "0.0005"),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, "2.1"),
        *(({"cost": nonsense}, "0.003") for nonsense in (0, -5, True, "free", 1e300, [1])),
    ],
)
def test_a_cost_that_the_server_reported_wins_if_it_makes_sense(extra, usd):
    assert cost(extra=extra) == Decimal(usd)


@pytest.mark.parametrize("model", ["m", "claude-sonnet-4-6"])
@pytest.mark.parametrize(
    "usage",
    [
        {"input": -(10**9)},
        {"output": -(10**9)},
        {"cache_read": 10**6},
        {"cache_write": -(10**9), "reasoning": 10**9},
        {"extra": {"cache_creation": {"ephemeral_1h_input_tokens": 10**9}}},
    ],
)
def test_a_nonsensical_count_never_credits(usage, model):
    assert cost(model=model, **usage) > 0


def test_an_unknown_model_is_dear_and_noted():
    notes = []
    with on_note(lambda event, fields: notes.append(event)):
        assert cost(model="ours") > 10 * cost()
        assert cost(Prices(default=Price(0, 0)), model="ours") == 0
    assert notes == ["unpriced"] * 2


def test_without_the_extra_only_the_table_and_the_default_apply():
    code = """
import sys; sys.modules["genai_prices"] = None
import svir, svir.layers
usage = svir.Usage(input=10**6, output=0)
print(svir.layers.Prices().cost(svir.Charge(provider="openai", model="gpt-5", usage=usage)))
"""
    assert Decimal(subprocess.check_output([sys.executable, "-c", code], text=True)) == 30


@pytest.mark.parametrize("provider", ["openai", "anthropic", "google", "aws", "deepseek", "x-ai"])
@pytest.mark.parametrize("tokens", [3000, 900_000])
def test_every_listed_model_costs_what_genai_prices_says(provider, tokens):
    [listed] = [each for each in get_snapshot().providers if each.id == provider]
    usage = genai_prices.Usage(
        input_tokens=tokens, cache_read_tokens=700, cache_write_tokens=300, output_tokens=100
    )
    compared = 0
    for model in listed.models:
        with suppress(LookupError, ValueError):
            if theirs := genai_prices.calc_price(usage, model.id, provider_id=provider).total_price:
                compared += 1
                assert (
                    cost(
                        Prices(), model.id, provider, input=tokens, cache_read=700, cache_write=300
                    )
                    == theirs
                )
    assert compared


PROVIDERS = {
    "anthropic": "anthropic",
    "openai": "openai",
    "deepseek": "deepseek",
    "groq": "groq",
    "mistral": "mistral_ai",
}
REPLIES = [
    case
    for case in recorded("replies")
    if case["expect"].get("usage") and case["name"].split("/")[1:2] in [[p] for p in PROVIDERS]
]


@pytest.mark.parametrize("case", REPLIES, ids=[case["name"] for case in REPLIES])
async def test_a_recorded_reply_costs_what_genai_prices_says(case):
    name, report = case["name"].split("/")[1], {}
    for line in case["body"].splitlines():
        event = (
            json.loads(line.removeprefix("data:")) if line.startswith(("data: {", "data:{")) else {}
        )
        inner = event.get("message") or event.get("response") or event
        report |= {
            key: value
            for key, value in (inner.get("usage") or {}).items()
            if value or key not in report
        }
    _, done = await read(case["body"].encode(), api=case["api"])
    ours = Prices().cost(Charge(provider=PROVIDERS[name], model=done.model, usage=done.usage))
    flavor = case["api"] if name in ("openai", "deepseek") else "default"
    reply = {"model": done.model, "usage": report}
    try:
        theirs = genai_prices.extract_usage(reply, provider_id=name, api_flavor=flavor).calc_price()
    except (LookupError, ValueError):  # It does not list the model, or read this API's usage.
        assert ours > 0
    else:
        assert ours == (Decimal(str(report["cost"])) if "cost" in report else theirs.total_price)


@pytest.mark.parametrize("model", ["gemini-2.5-flash", "gemini-2.5-flash-image"])
async def test_googles_images_and_audio_cost_what_genai_prices_says(model):
    report = {
        "promptTokenCount": 900,
        "candidatesTokenCount": 1300,
        "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 800}],
        "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 1290}],
    }
    reply = candidate(finish="STOP") | {"usageMetadata": report, "modelVersion": model}
    _, done = await read(sse(reply), api="gemini")
    ours = Prices().cost(Charge(provider="gcp.gemini", model=model, usage=done.usage))
    assert ours == genai_prices.extract_usage(reply, provider_id="google").calc_price().total_price


async def test_labels_and_costs_are_on_lines_spans_and_metrics():
    telemetry = Telemetry(
        labels=lambda request: request.context, prices=Prices({"smart": Price(2, 10)})
    )
    vendor = Client(FakeService(svir.TimedOutError(), answer(model="m-1")), [Retry(backoff=0)])
    client = Client(Router({"smart": vendor.with_settings(model="m")}), telemetry.layers)
    await client.complete(Request("smart", context={"team": "maps", "model": "spoofed"}))
    line, [span], metrics = telemetry.lines[-1], telemetry.spans, telemetry.metrics
    assert (line["team"], line["model"], line["cost_usd"]) == ("maps", "smart", 0.000072)
    assert (span.attributes["team"], span.attributes["svir.cost_usd"]) == ("maps", 0.000072)
    gauges = ("svir.streams.open", "svir.calls.waiting", "svir.circuits.open", "svir.members.aside")
    of_calls = [point for name, points in metrics.items() if name not in gauges for point in points]
    assert {point.attributes["team"] for point in of_calls} == {"maps"}
    assert sum(point.value for point in metrics["svir.cost"]) == pytest.approx(0.000072)
    assert [p.value for p in metrics["gen_ai.client.inference.usage.input_tokens"]] == [11]
    assert [(p.attributes["svir.note"], p.value) for p in metrics["svir.notes"]] == [("retry", 1)]


async def test_a_caches_answer_adds_no_tokens_and_costs_nothing():
    @svir.layer
    async def cache(request, inner):
        return EventStream.of(answer())

    telemetry = Telemetry(prices=TABLE)
    await Client(FakeService(), [*telemetry.layers, cache]).complete(Request("m"))
    assert telemetry.lines[-1]["cost_usd"] == 0 and not any(
        "token" in name for name in telemetry.metrics
    )
