import asyncio
import time

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from examples.company import app, oidc
from svir import ConfigError
from tests.support import eventually, mock_http
from tests.support.company import named
from tests.support.gateway import serving

KEYS = {
    "old": ("RS256", rsa.generate_private_key(65537, 2048)),
    "new": ("ES256", ec.generate_private_key(ec.SECP256R1())),
}


class FakeIssuer:
    def __init__(self):
        self.published, self.fetches, self.is_down = ["old"], 0, False
        discovery = Route("/.well-known/openid-configuration", self._discovery)
        self.app = Starlette(routes=[discovery, Route("/keys", self._keys)])

    async def _discovery(self, request):
        self.fetches += 1
        document = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        return JSONResponse(document, 500 if self.is_down else 200)

    async def _keys(self, request):
        def public(name):
            algorithm, key = KEYS[name]
            return jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)

        return JSONResponse({"keys": [public(name) | {"kid": name} for name in self.published]})

    def token(self, key_id="old", signer=None, **changes):
        algorithm, key = signer or KEYS[key_id]
        claims = {"iss": self.url, "aud": "gateway", "sub": "ada", "team": "maps"}
        claims |= {"exp": time.time() + 600} | changes
        present = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(present, key, algorithm, {"kid": key_id})


@pytest.fixture
async def issuer(company, monkeypatch):
    monkeypatch.setattr(oidc, "SECONDS_BETWEEN_FETCHES", 0.01)
    fake = FakeIssuer()
    async with serving(fake.app) as fake.url:
        company.set(OIDC_ISSUER=f"{fake.url}/\n", OIDC_AUDIENCE="gateway")
        yield fake


async def test_only_a_good_token_is_let_in(company, upstream, issuer, log):
    forger = "RS256", rsa.generate_private_key(65537, 2048)
    bad_tokens = {
        "Signature has expired": issuer.token(exp=time.time() - 60),
        'missing the "exp"': issuer.token(exp=None),
        'missing the "sub"': issuer.token(sub=None),
        "not yet valid": issuer.token(nbf=time.time() + 600),
        "Audience": issuer.token(aud="payroll"),
        "Invalid issuer": issuer.token(iss=issuer.url[:-1]),
        "must name one team": issuer.token(team=["maps", "search"]),
        "verification failed": issuer.token(signer=forger),
        "alg value is not allowed": issuer.token(signer=("HS256", "s" * 32)),
        "The token is not valid": issuer.token(signer=("none", None)),
        "alg": issuer.token(signer=KEYS["new"]),
        "does not publish": issuer.token("new"),
        "Invalid header": "not.a.token",
    }
    async with company.gateway(upstream):
        for cause, token in bad_tokens.items():
            reply = await company.ask(token)
            assert reply.status_code == 401 and cause in reply.json()["error"]["message"]
        stray = await company.ask(issuer.token(team="interns"))
        assert (stray.status_code, stray.json()["error"]["code"]) == (403, "no_budget")
        assert not upstream.requests
        for key in (issuer.token(), company.key):
            assert (await company.ask(key)).status_code == 200
    assert [line["user"] for line in named("call completed", log)] == ["oidc:ada", "key:alice"]


async def test_a_new_key_works_at_once_and_a_withdrawn_one_stops(
    company, upstream, issuer, monkeypatch
):
    async with company.gateway(upstream):
        first = await company.ask(issuer.token(), "responses")
        issuer.published = ["old", "new"]
        # The user's conversation also outlives the token that began it.
        previous = {"previous_response_id": first.json()["id"]}
        assert (await company.ask(issuer.token("new"), "responses", **previous)).status_code == 200

    monkeypatch.setattr(app, "ISSUER_SECONDS", 0.02)
    async with company.gateway(upstream):
        assert (await company.ask(issuer.token("old"))).status_code == 200
        issuer.published, before = ["new"], issuer.fetches
        await eventually(lambda: issuer.fetches >= before + 2, 30)
        assert (await company.ask(issuer.token("old"))).status_code == 401


async def test_known_keys_work_while_the_issuer_is_down(company, upstream, issuer, log):
    async with company.gateway(upstream):
        assert (await company.ask(issuer.token())).status_code == 200
        issuer.published, issuer.is_down = ["old", "new"], True
        replies = [await company.ask(issuer.token(name)) for name in ("new", "old")]
        assert [each.status_code for each in replies] == [503, 200]
        assert named("issuer unavailable", log)
        issuer.is_down = False
        assert (await company.ask(issuer.token("new"))).status_code == 200


async def test_tokens_with_unknown_keys_share_their_fetches(issuer):
    tokens = [issuer.token(f"made-up-{n}", KEYS["new"]) for n in range(50)]
    async with httpx.AsyncClient(trust_env=False) as http:
        check = oidc.Issuer(issuer.url, "gateway", "team", http).context_of
        errors = await asyncio.gather(*map(check, tokens), return_exceptions=True)
    assert {each.kind for each in errors} == {"authentication"} and issuer.fetches == 1


async def test_keys_are_never_fetched_over_plain_http(log):
    asked = []

    def discovery(request):
        asked.append(str(request.url))
        return httpx.Response(200, json={"jwks_uri": "http://login.invalid/keys"})

    async with mock_http(discovery) as http:
        with pytest.raises(ConfigError, match="must be https"):
            oidc.Issuer("http://login.invalid", "gateway", "team", http)
        await oidc.Issuer("https://login.invalid", "gateway", "team", http).refresh()
    assert asked == ["https://login.invalid/.well-known/openid-configuration"]
    assert "must be https" in named("issuer unavailable", log)[0]["cause"]
