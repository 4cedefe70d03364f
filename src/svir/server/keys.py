"""Finding out who is calling, from the key in a request."""

from collections.abc import Awaitable, Callable, Mapping
from hashlib import sha256
from typing import Any

from svir.core.errors import AuthenticationError, ConfigError, RejectedError
from svir.core.model.headers import KEY_HEADERS, Headers, Secret
from svir.core.runtime.settings import trim
from svir.core.runtime.tracebacks import handles_credentials
from svir.server.hooks import Hook, without_secret
from svir.server.refusals import refusal, refusal_for, unavailable

Context = Mapping[str, Any]
Check = Callable[[str, Mapping[str, str]], Context | Awaitable[Context | None] | None]
Authenticate = Mapping[str, Context] | Check | None

_BARE_KEY_HEADERS = (b"x-api-key", b"api-key", b"x-goog-api-key")
_SECRET_HEADERS = KEY_HEADERS | {"cookie", "proxy-authorization"}


class Keys:
    def __init__(self, authenticate: Authenticate) -> None:
        self._check = Hook(authenticate, "authenticate") if callable(authenticate) else None
        # By digest, so that a look-up's time says nothing of a key, and none is kept.
        self._contexts: dict[bytes, Context] | None = None
        if isinstance(authenticate, Mapping):
            self._contexts = dict(map(_entry, authenticate.items()))
        elif authenticate is not None and self._check is None:
            raise ConfigError("authenticate is a mapping from key to context, a function, or None.")

    @handles_credentials
    async def context_of(self, headers: Mapping[bytes, bytes]) -> Context:
        keys = keys_in(headers)
        if self._check is not None:
            context = await self._ask(self._check, Secret(next(iter(keys), "")), headers)
        elif self._contexts is not None:
            context = _first_known(keys, self._contexts)
        else:
            context = {}
        if context is None or context is False:
            said = "The key is not valid." if keys else "No key was sent."
            raise refusal(401, said, "invalid_api_key")
        if not isinstance(context, Mapping):
            raise ConfigError(
                f"authenticate returns a mapping or None, not {type(context).__name__}."
            )
        return context

    async def _ask(self, check: Hook, key: str, raw: Mapping[bytes, bytes]) -> object:
        texts = ((name.decode("latin-1"), value.decode("latin-1")) for name, value in raw.items())
        headers = Headers({name: Secret(v) if name in _SECRET_HEADERS else v for name, v in texts})
        try:
            return await check(key, headers)
        except AuthenticationError as error:
            said = without_secret(str(error), key, "[key]")
            raise refusal(401, said, "invalid_api_key") from None
        except RejectedError as error:
            raise refusal_for(error) from None
        except Exception as error:
            check.log_failure(error, secrets=[*keys_in(raw), *_secrets_in(headers)])
            raise unavailable("check keys", "authentication_unavailable") from None


def _first_known(keys: list[str], contexts: Mapping[bytes, Context]) -> Context | None:
    for key in keys:
        if (context := contexts.get(_digest(key))) is not None:
            return context
    return None


def _secrets_in(headers: Headers) -> list[str]:
    return [value for value in headers.values() if isinstance(value, Secret)]


def keys_in(headers: Mapping[bytes, bytes]) -> list[str]:
    scheme, _, token = headers.get(b"authorization", b"").strip().partition(b" ")
    bearer = token if scheme.lower() == b"bearer" else b""
    sent = filter(None, (bearer, *map(headers.get, _BARE_KEY_HEADERS)))
    return [key for each in sent if (key := trim(each.decode(errors="replace")))]


def _entry(item: tuple[object, object]) -> tuple[bytes, Context]:
    key, context = item
    if not isinstance(key, str) or not trim(key) or not isinstance(context, Mapping):
        raise ConfigError(
            'authenticate maps each key to a context, as in {"key": {"team": "maps"}}.'
        )
    return _digest(trim(key)), context


def _digest(key: str) -> bytes:
    return sha256(key.encode(errors="replace")).digest()
