"""Tokens that expire and are renewed while calls go on."""

import asyncio
import inspect
import math
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import NoReturn

from svir import AuthenticationError, ConfigError, EventStream, Request, Service, layer
from svir.layers._helpers import Threads, clock, handles_credentials, trim
from svir.layers._helpers.settings import Duration, optional_seconds, seconds
from svir.layers.kit import note

_EARLY_SHARE = 0.2
_EARLY_SECONDS = 60
_STALE = re.compile(r"ExpiredToken|UnrecognizedClient|(?i:(token|key)\b.{0,40}\b(expired|invalid))")
_REST_SECONDS = 1


@dataclass(frozen=True, slots=True)
class Token:
    """A credential and how long it lasts from now. Its value is never shown or pickled."""

    value: str = field(repr=False)
    _: KW_ONLY
    expires_in: Duration | None

    def __reduce__(self) -> NoReturn:
        raise TypeError("A credential cannot be pickled.")


GetToken = Callable[[], Awaitable[str | Token] | str | Token]


@dataclass(eq=False, slots=True)
class _Held:
    token: Token
    renew_at: float
    expires_at: float


@dataclass(eq=False, slots=True)
class _Refresh:
    task: asyncio.Task[_Held]
    waiting: int = 0


class Auth:
    """Sign each attempt with a cached token, and after a 401 get a new one and replay once.

    Any number of concurrent calls share one refresh. A `Token` is renewed in the last fifth of its
    life, at most a minute early; a plain string is kept until the server refuses it.

    Args:
        get_token: Returns a string or a `Token`. If it is not async, it runs in a thread.
        header: Where the token goes.
        scheme: The word before it, or None for the bare token.
        timeout: How long `get_token` may take before the calls that wait for it fail.
    """

    @handles_credentials
    def __init__(
        self,
        get_token: GetToken,
        *,
        header: str = "authorization",
        scheme: str | None = "Bearer",
        timeout: Duration | None = 10,
    ) -> None:
        if not callable(get_token):
            raise ConfigError("Auth takes a function for the token. For a key, use api_key=.")
        self._get_token = get_token
        self._header = header
        self._prefix = f"{scheme.strip()} " if scheme else ""
        self._timeout = optional_seconds(timeout, "timeout")
        self._held: _Held | None = None
        self._refreshes: dict[asyncio.AbstractEventLoop, _Refresh] = {}
        Request("any").with_headers({header: self._prefix})  # Refuses a bad name now.

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    def snapshot(self) -> dict[str, object]:
        """The number of calls that are "waiting" for a token."""
        return {"waiting": sum(each.waiting for each in list(self._refreshes.values()))}

    async def _call(self, request: Request, inner: Service) -> EventStream:
        held = await self._current()
        try:
            return await inner.call(self._signed(request, held))
        except AuthenticationError as error:
            if _is_about_permission(error) or error.started or not error.sent:
                raise
        if self._held is held:  # Otherwise another call has seen the same 401 first.
            self._held = None
        note("retry", error_kind="authentication", status=401, reason="new_token")
        return await inner.call(self._signed(request, await self._current()))

    @handles_credentials
    def _signed(self, request: Request, held: _Held) -> Request:
        value = self._prefix + held.token.value.removeprefix(self._prefix)
        return request.with_headers({self._header: value}, secret=True)

    async def _current(self) -> _Held:
        held, now = self._held, clock.now()
        if held is None or now >= held.expires_at:
            return await self._refreshed()
        if now < held.renew_at or asyncio.get_running_loop() in self._refreshes:
            return held
        try:
            return await self._refreshed()
        except AuthenticationError:
            if (now := clock.now()) >= held.expires_at:
                raise
            held.renew_at = now + min(_REST_SECONDS, (held.expires_at - now) / 4)
            return held

    async def _refreshed(self) -> _Held:
        loop, began = asyncio.get_running_loop(), clock.now()
        refresh = self._refreshes.get(loop)
        if refresh is None or refresh.task.done():
            refresh = self._refreshes[loop] = _Refresh(loop.create_task(self._fetch()))
        refresh.waiting += 1
        try:
            with suppress(TimeoutError):
                async with clock.timeout(self._timeout):
                    await asyncio.wait([refresh.task])
        finally:
            note("wait", reason="token", seconds=round(clock.now() - began, 3))
            refresh.waiting -= 1
            overdue = self._timeout is not None and clock.now() - began > self._timeout - 1e-3
            if (overdue or not refresh.waiting) and self._refreshes.get(loop) is refresh:
                del self._refreshes[loop]
                refresh.task.cancel()
        return self._result(refresh.task)

    def _result(self, task: asyncio.Task[_Held]) -> _Held:
        if not task.done() or task.cancelled():
            raise AuthenticationError(
                "get_token did not return a token in time. Check the identity provider, or allow "
                "more with Auth(timeout=…).",
                sent=False,
            )
        if isinstance(cause := task.exception(), ConfigError):
            raise AuthenticationError(str(cause), sent=False) from cause
        if cause is not None:  # Its message is not quoted, as it may hold a client secret.
            raise AuthenticationError(
                f"get_token failed with {type(cause).__name__}, which is this error's __cause__.",
                sent=False,
            ) from cause
        return task.result()

    @handles_credentials
    async def _fetch(self) -> _Held:
        asked = clock.now()
        if inspect.iscoroutinefunction(self._get_token):
            given: object = self._get_token()
        else:
            # A daemon, or a provider that hangs would stop the process from exiting.
            given = await Threads(1, daemon=True).run(self._get_token)
        if inspect.isawaitable(given):
            given = await given
        value, life = (given.value, given.expires_in) if isinstance(given, Token) else (given, None)
        if not isinstance(value, str) or not (value := trim(value)):
            raise ConfigError("get_token must give a string that is not empty, or a Token of one.")
        life = math.inf if life in (None, math.inf) else seconds(life, "expires_in", zero=True)
        early = min(life * _EARLY_SHARE, _EARLY_SECONDS)
        self._held = _Held(Token(value, expires_in=life), asked + life - early, asked + life)
        return self._held


def _is_about_permission(error: AuthenticationError) -> bool:
    """Whether a new token would not help. Bedrock answers 403 to a stale one too, and says so."""
    return error.status == 403 and not _STALE.search(f"{error.code} {error.server_message}")
