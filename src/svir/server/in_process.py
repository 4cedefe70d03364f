"""The gateway inside the caller's own process, as an HTTP client for an SDK."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from svir import Client, ConfigError, Service
from svir.core.model.values import expect
from svir.server.gateway import Gateway

if TYPE_CHECKING:
    import httpx2

    from svir.server.transport import AppTransport


def http_client(
    service: Service, *, context: Mapping[str, Any] | None = None, allow: Iterable[str] = ()
) -> "httpx2.AsyncClient":
    """For an SDK's `http_client=`. Its calls go to `service`, with no socket and no key.

    Any base URL will do. `context` becomes each request's, and `allow` is the gateway's. Closing
    the client does not close the service.
    """
    transport = _transport(service, context, allow)
    import httpx2

    return httpx2.AsyncClient(transport=transport, trust_env=False, timeout=None)


def blocking_http_client(
    service: Service, *, context: Mapping[str, Any] | None = None, allow: Iterable[str] = ()
) -> "httpx2.Client":
    """`http_client` for the synchronous SDKs. It streams live, and threads may share it.

    The calls run on the loop of `Client.blocking()`, with the caller's context variables.
    """
    client = service if isinstance(service, Client) else Client(service)
    transport = _transport(client, context, allow)
    import httpx2

    from svir.server.transport import BlockingAppTransport

    blocking = BlockingAppTransport(transport, client.blocking())
    return httpx2.Client(transport=blocking, trust_env=False, timeout=None)


def _transport(
    service: Service, context: Mapping[str, Any] | None, allow: Iterable[str]
) -> "AppTransport":
    expect(Mapping, context, "context", optional=True)
    try:
        from svir.server.transport import AppTransport
    except ImportError as error:
        raise ConfigError("http_client needs httpx2, which the official SDKs install.") from error

    async def everyone(key: str, headers: Mapping[str, str]) -> Mapping[str, Any]:
        return context or {}

    return AppTransport(Gateway(service, authenticate=everyone, allow=allow, keep_alive=None))
