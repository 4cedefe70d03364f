"""Tokens from an OpenID Connect issuer, whose signing keys rotate. This needs `pyjwt[crypto]`."""

import asyncio
import math
import time

import httpx
import jwt
import structlog

from svir import AuthenticationError, ConfigError

ALGORITHMS = ["RS256", "PS256", "ES256", "EdDSA"]  # Never let the token alone choose.
SECONDS_BETWEEN_FETCHES = 2

log = structlog.get_logger()


class Issuer:
    """Checks tokens against the issuer's published keys, and keeps those keys through its outages.

    Call `refresh` every few minutes, so that a key that the issuer has withdrawn stops working.
    """

    def __init__(self, url: str, audience: str, team_claim: str, http: httpx.AsyncClient) -> None:
        self._url = _secure(url).rstrip("/")
        self._audience, self._team_claim, self._http = audience, team_claim, http
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._lock = asyncio.Lock()
        self._fetched_at, self._is_reachable = -math.inf, False

    async def context_of(self, token: str) -> dict[str, str]:
        try:
            claims = jwt.decode(
                token,
                await self._key(jwt.get_unverified_header(token).get("kid")),
                ALGORITHMS,
                audience=self._audience,
                issuer=[self._url, f"{self._url}/"],
                leeway=30,
                options={"require": ["exp", "sub"]},
            )
        except jwt.PyJWTError as error:
            raise AuthenticationError(f"The token is not valid: {error}") from None
        if not isinstance(team := claims.get(self._team_claim), str):
            raise AuthenticationError(f"The token's {self._team_claim!r} claim must name one team.")
        return {"team": team, "user": f"oidc:{claims['sub']}"}

    async def refresh(self) -> None:
        """Fetch the keys. Callers share fetches, so made-up key ids cannot flood the issuer."""
        asked_at = time.monotonic()
        async with self._lock:
            if self._fetched_at > asked_at:
                return
            await asyncio.sleep(
                max(self._fetched_at + SECONDS_BETWEEN_FETCHES - time.monotonic(), 0)
            )
            self._fetched_at = time.monotonic()
            try:
                discovery = await self._get(f"{self._url}/.well-known/openid-configuration")
                published = jwt.PyJWKSet.from_dict(await self._get(_secure(discovery["jwks_uri"])))
            except Exception as error:
                self._is_reachable = False
                log.error("issuer unavailable", cause=repr(error), effect="Its known keys stay.")
            else:
                self._is_reachable = True
                self._keys = {k.key_id: k for k in published.keys if k.public_key_use != "enc"}

    async def _key(self, key_id: str | None) -> jwt.PyJWK:
        if key_id not in self._keys:  # The issuer may have a new key.
            await self.refresh()
        if key_id in self._keys:
            return self._keys[key_id]
        if not self._is_reachable:  # The token may be good, so this must be a 503 and not a 401.
            raise ConnectionError("The issuer's keys could not be fetched.")
        raise jwt.InvalidTokenError("The issuer does not publish the key that signed it")

    async def _get(self, url: str) -> dict:
        return (await self._http.get(url)).raise_for_status().json()


def _secure(url: str) -> str:
    parsed = httpx.URL(url)
    if parsed.scheme != "https" and parsed.host not in ("127.0.0.1", "::1", "localhost"):
        raise ConfigError("The issuer's URLs must be https, or others could swap its keys.")
    return url
