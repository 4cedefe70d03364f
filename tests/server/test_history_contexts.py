"""Contexts that are unequal never share a conversation, wherever their objects keep their data."""

import httpx
import pytest

from svir.layers import MemoryStore
from svir.server import Gateway
from svir.testing import FakeService


async def test_an_extra_field_of_a_pydantic_model_tells_teams_apart():
    pydantic = pytest.importorskip("pydantic")

    class Claims(pydantic.BaseModel, extra="allow"):
        issuer: str

    async def authenticate(key, headers):
        return {"claims": Claims(issuer="company", team=key)}

    service = FakeService(lambda request: "At noon.")
    transport = httpx.ASGITransport(
        Gateway(service, authenticate=authenticate, history=MemoryStore())
    )
    async with httpx.AsyncClient(transport=transport, base_url="http://gateway") as http:

        def ask(team, **fields):
            body = {"model": "m", "input": "When?", **fields}
            return http.post("/v1/responses", json=body, headers={"x-api-key": team})

        id = (await ask("a")).json()["id"]
        assert (await ask("a", previous_response_id=id)).status_code == 200
        assert (await ask("b", previous_response_id=id)).status_code == 400
