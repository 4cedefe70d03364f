import asyncio
import math
from decimal import Decimal

import httpx
import pytest

from examples.company import admin
from examples.company.budgets import Budgets, spending_store
from svir import Client, Request
from svir.testing import FakeServer, FakeService
from tests.support import answer, eventually, mock_http
from tests.support.company import named


async def test_a_budget_changes_without_a_restart_or_a_lost_conversation(company, upstream, log):
    company.write("teams.json", {"maps": {"usd": 2}})
    async with company.gateway(upstream):
        previous = {"previous_response_id": (await company.ask(api="responses")).json()["id"]}
        refused = await company.ask(api="responses", **previous)
        assert (refused.status_code, refused.json()["error"]["code"]) == (429, "spend_limit")
        company.write("teams.json", {"maps": {"usd": "10.50"}})
        await eventually(lambda: named("file loaded", log), 30)
        reply = await company.ask(api="responses", **previous)
    assert reply.status_code == 200 and reply.headers["x-svir-spend-limit"] == "10.5"
    assert len(upstream.requests[-1].body["messages"]) == 3


async def test_a_senseless_budget_leaves_the_last_good_one(company, upstream, log):
    async with company.gateway(upstream):
        for usd in (-1, "1,000", "$900", None, True, math.nan, "NaN", 1e30):
            log.clear()
            company.write("teams.json", {"maps": {"usd": usd}})
            await eventually(lambda: named("file refused", log), 30)
            assert "usd" in named("file refused", log)[0]["cause"]
        assert (await company.ask()).headers["x-svir-spend-limit"] == "500"


async def test_coding_agents_that_ask_for_long_answers_run_side_by_side(company):
    """One call's `max_tokens` alone would cost $0.19, and the team has $0.10."""
    company.write("teams.json", {"maps": {"usd": 0.1}})
    async with FakeServer(lambda request: [0.05, answer()]) as upstream, company.gateway(upstream):
        calls = [company.ask(api="messages", max_tokens=128_000) for _ in range(20)]
        assert {reply.status_code for reply in await asyncio.gather(*calls)} == {200}


async def test_the_gateway_alerts_when_80_percent_is_spent(company, upstream, log):
    company.write("teams.json", {"maps": {"usd": 5}, "idle": {"usd": 0}})
    async with company.gateway(upstream):
        await company.ask()
        await company.ask()
        await eventually(lambda: named("budget alert", log), 30)
    [alert] = named("budget alert", log)
    assert (alert["team"], alert["settled"], alert["usd"]) == ("maps", "4", "5")


async def test_an_alert_is_sent_once_for_each_budget_and_ignores_reservations(company):
    company.set(ALERT_URL="https://chat.invalid/hooks/hidden")
    company.write("teams.json", {"maps": {"usd": 100}})
    sent, statuses = [], [500, 200, 200]

    def webhook(request):
        sent.append(request.content.decode())
        return httpx.Response(statuses.pop(0))

    async with spending_store() as store, mock_http(webhook) as http:
        one, other = Budgets(store), Budgets(store)  # As in two workers.
        await admin.adjust("maps", Decimal("79.999"), "Spent elsewhere")
        request = Request("smart", context={"team": "maps"}).user("Hi")
        async with Client(FakeService(["No", math.inf]), [one.limit]).stream(request):
            assert await one.limit.spent("maps") > 80
            await one.send_alerts(http)
        assert not sent

        await admin.adjust("maps", Decimal("0.001"), "Spent elsewhere")
        with pytest.raises(ConnectionError, match=r"^ALERT_URL answered 500\.$"):
            await one.send_alerts(http)
        for worker in (one, other, one):
            await worker.send_alerts(http)
        assert len(sent) == 2 and "maps has spent $80.00 of $100.00" in sent[1]

        company.write("teams.json", {"maps": {"usd": 90}})
        await one.teams.reload()
        await one.send_alerts(http)
        assert "of $90.00" in sent[2]
