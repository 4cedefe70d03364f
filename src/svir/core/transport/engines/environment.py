"""What the environment and the system say about proxies and certificates."""

import functools
import ipaddress
import os
import ssl
import urllib.request
from contextlib import suppress

import certifi

from svir.core.errors import ConfigError
from svir.core.health import is_out_of_resources
from svir.core.transport.endpoint import Endpoint
from svir.core.transport.engines.interface import out_of_resources


def proxy_for(endpoint: Endpoint) -> str | None:
    if endpoint.is_loopback:
        return None
    proxies = urllib.request.getproxies()
    proxy = (proxies.get(endpoint.scheme) or proxies.get("all") or "").strip()
    exempt = proxies.get("no", "").replace(",", " ").split()
    if not proxy or any(_exempts(entry, endpoint) for entry in exempt):
        return None
    if urllib.request.proxy_bypass(endpoint.host):  # The system's own list, on Windows and macOS.
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _exempts(entry: str, endpoint: Endpoint) -> bool:
    scheme, _, name = entry.lower().rpartition("://")
    if scheme not in ("", "all", endpoint.scheme):
        return False
    with suppress(ValueError):
        return ipaddress.ip_address(endpoint.host) in ipaddress.ip_network(name, strict=False)
    port = endpoint.port or (443 if endpoint.scheme == "https" else 80)
    domain = name.removesuffix(f":{port}").strip("[]").lstrip("*.")
    return name == "*" or f".{endpoint.host}".endswith(f".{domain}")


def tls_context() -> ssl.SSLContext:
    """Return the shared TLS context. It is made at first need, since that takes about 80 ms."""
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@functools.lru_cache(maxsize=4)
def _tls_context(file: str | None, directory: str | None) -> ssl.SSLContext:
    try:
        if directory and not file:
            return ssl.create_default_context(capath=directory)
        return ssl.create_default_context(cafile=file or certifi.where())
    except OSError as error:
        if is_out_of_resources(error):
            raise out_of_resources(error) from error
        raise ConfigError(
            f"Cannot load certificates from {file or directory!r}. Check SSL_CERT_FILE."
        ) from error
