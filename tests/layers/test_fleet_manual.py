"""The stack that docs/fleet.md teaches, under the traffic that it is meant for."""

import asyncio
import re

from svir import Client, Request
from svir.testing import FakeService
from tests.support import ROOT, answer


async def test_its_token_limit_admits_many_calls_of_a_coding_agent_at_once(clock, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    page = (ROOT / "docs/fleet.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)\ndone = await", page, re.DOTALL)[1], names)

    service = FakeService(lambda request: [30, answer(input=25_000, output=500)])
    client = Client(service, [names["tenants"]])
    request = Request("smart", max_tokens=128_000, context={"tenant": "maps"}).user("tide" * 25_000)
    await asyncio.gather(*(client.complete(request) for _ in range(40)))
    assert clock() == 30
