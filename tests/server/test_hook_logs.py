"""A failing `authenticate` leaves no part of a credential in the log."""

import httpx
import pytest

from svir.server import Gateway
from svir.testing import FakeService


@pytest.mark.parametrize(
    ("name", "prefix"),
    [("cookie", "session="), ("authorization", "Basic "), ("x-api-key", "team_")],
)
async def test_a_part_of_a_credential_is_redacted(name, prefix, caplog):
    secret = "Z9" * 20

    async def authenticate(key, headers):
        return {}[headers[name].removeprefix(prefix)]

    transport = httpx.ASGITransport(Gateway(FakeService(), authenticate=authenticate))
    async with httpx.AsyncClient(transport=transport, base_url="http://gateway") as http:
        reply = await http.get("/v1/models", headers={name: prefix + secret})
    assert reply.status_code == 503
    assert "KeyError" in caplog.text
    assert secret not in caplog.text
