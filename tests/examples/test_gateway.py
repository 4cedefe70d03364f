"""What `scripts/gateway` runs. The recipes of its policy are tested in `company/`."""

import re
import socket

import httpx

from svir.testing import FakeServer
from tests.support import answer, unused_port
from tests.support.company import trial
from tests.support.gateway import READERS, ask, sdk_for


async def test_the_call_that_it_prints_works():
    async with trial() as (url, key, body), httpx.AsyncClient(trust_env=False, timeout=30) as http:
        reply = await http.post(f"{url}/v1/chat/completions", json=body, headers={"api-key": key})
    assert "The Moon" in reply.text and reply.text.endswith("data: [DONE]\n\n")


async def test_it_routes_and_fails_over():
    dead = f"http://127.0.0.1:{unused_port()}"
    async with (
        FakeServer(lambda request: request.body["model"]) as claude,
        trial(dead, "m", ANTHROPIC_API_KEY="k", ANTHROPIC_BASE_URL=claude.url) as (url, key, _),
        sdk_for("chat", url, api_key=key) as sdk,
    ):
        texts = [
            READERS["chat"](await ask(sdk, "chat", True, model=m))["text"]
            for m in ("smart", "claude-x")
        ]
    assert texts == ["claude-sonnet-4-6", "claude-x"]


async def test_each_team_has_a_monthly_limit_that_is_kept_in_a_file(tmp_path):
    dear = answer(input=0, output=10**9)
    async with FakeServer(dear) as upstream:
        for statuses in ([200, 429], [429]):
            variables = {"SPENDING_FILE": str(tmp_path / "spending.db")}
            async with (
                trial(upstream.url, "m", **variables) as (url, key, body),
                httpx.AsyncClient(trust_env=False, timeout=30, headers={"api-key": key}) as http,
            ):
                replies = [await http.post(f"{url}/chat/completions", json=body) for _ in statuses]
            assert [each.status_code for each in replies] == statuses
    assert replies[0].json()["error"]["code"] == "spend_limit"


async def test_a_worker_serves_its_metrics_on_the_first_free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        free = unused_port()
        async with (
            trial(METRICS_PORTS=f"{taken.getsockname()[1]}, {free}") as (url, key, body),
            httpx.AsyncClient(trust_env=False, timeout=30) as http,
        ):
            await http.post(f"{url}/v1/chat/completions", json=body, headers={"api-key": key})
            metrics = (await http.get(f"http://127.0.0.1:{free}/metrics")).text
    for gauge in ("streams_open", "calls_waiting", "circuits_open", "members_aside"):
        assert re.search(rf"^svir_{gauge}\b", metrics, re.MULTILINE)
    assert re.search(r'^svir_cost_total{.*team="maps"', metrics, re.MULTILINE)
    assert "key:trial" not in metrics
