"""The gateway inside the caller's own process, as an HTTP client for an SDK."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from svir.core.errors import ConfigError
from svir.core.model.values import expect
from svir.core.service import Service
from svir.server.gateway import Gateway

if TYPE_CHECKING:
    import httpx2


def http_client(
    service: Service, *, context: Mapping[str, Any] | None = None, allow: Iterable[str] = ()
) -> "httpx2.AsyncClient":
    """For an SDK's `http_client=`. Its calls go to `service`, with no socket and no key.

    Any base URL will do. `context` becomes each request's, and `allow` is the gateway's. Closing
    the client does not close the service.
    """
    expect(Mapping, context, "context", optional=True)
    try:
        import httpx2

        from svir.server.transport import AppTransport
    except ImportError as error:
        raise ConfigError("http_client needs httpx2, which the official SDKs install.") from error

    async def everyone(key: str, headers: Mapping[str, str]) -> Mapping[str, Any]:
        return context or {}

    app = Gateway(service, authenticate=everyone, allow=allow, keep_alive=None)
    return httpx2.AsyncClient(transport=AppTransport(app), trust_env=False, timeout=None)
