import asyncio
import math
from contextlib import asynccontextmanager

import httpx
import pytest
import uvicorn

import svir
from examples import fastapi_relay
from svir.testing import FakeServer
from tests.support import eventually, unused_port


@asynccontextmanager
async def relay_to(monkeypatch, *replies):
    port = unused_port()
    server = uvicorn.Server(
        uvicorn.Config(fastapi_relay.app, port=port, log_config=None, ws="none")
    )
    async with FakeServer(*replies) as model:
        monkeypatch.setenv("SVIR_URL", model.url)
        monkeypatch.setenv("SVIR_MODEL", "m")
        serving = asyncio.create_task(server.serve())
        await eventually(lambda: server.started)
        try:
            async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}") as browser:
                yield (
                    model,
                    lambda tenant: browser.post(
                        "/ask", json={"prompt": "hi"}, headers={"x-tenant": tenant}
                    ),
                )
            await eventually(lambda: not fastapi_relay.watchers)
        finally:
            server.should_exit = True
            await serving


async def test_it_relays_answers_and_failures(monkeypatch):
    async with relay_to(monkeypatch, ["a\n\nb"], ["a", svir.TransportError()], 401) as (_, ask):
        assert (
            await ask("t")
        ).text == 'event: text\ndata: "a\\n\\nb"\n\nevent: done\ndata: "stop"\n\n'
        assert (await ask("t")).text.endswith('event: error\ndata: "truncated_stream"\n\n')
        assert (await ask("t")).status_code == 502


async def test_each_tenant_has_its_own_limit(monkeypatch):
    async with relay_to(monkeypatch, lambda request: "ok") as (_, ask):
        responses = [await ask("acme") for _ in range(11)]
        assert [each.status_code for each in responses] == [200] * 10 + [429]
        assert 0 < int(responses[-1].headers["retry-after"]) <= 60
        assert (await ask("zeta")).status_code == 200


@pytest.mark.parametrize("steps", [[math.inf], ["a", math.inf]], ids=["before", "after"])
async def test_generation_stops_when_the_browser_leaves(steps, monkeypatch, caplog):
    async with relay_to(monkeypatch, steps) as (model, ask):
        browser = asyncio.create_task(ask("acme"))
        await eventually(lambda: model.requests)
        await asyncio.sleep(0.05)
        browser.cancel()
        await eventually(lambda: model.open_connections == 0)
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
