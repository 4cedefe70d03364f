"""The headers of each request, and keeping the credentials among them out of sight."""

import json
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote

from svir.core.errors import ConfigError, Error
from svir.core.model.headers import KEY_HEADERS, Headers, Secret
from svir.core.runtime.tracebacks import linked_errors
from svir.core.transport.endpoint import Endpoint

_KEPT_CHARACTERS = 4096
_SHORT = 8
_SECRET_NAME = re.compile("authorization|api-key|token|secret")
_SET_BY_HTTP = ("content-length", "transfer-encoding")


class Credentials:
    def __init__(
        self,
        endpoint: Endpoint,
        *,
        headers: Headers,
        key_headers: Mapping[str, str],
        signs_requests: bool,
        allow_http: bool,
    ) -> None:
        self._endpoint = endpoint
        self._headers = headers.to_dict()
        self._key_headers = Headers().merged(key_headers).to_dict()
        self._exposed = endpoint.scheme == "http" and not (allow_http or endpoint.is_loopback)
        if self._exposed and (signs_requests or endpoint.secrets):
            raise self._plain_http()
        self.headers_with({})

    def headers_with(self, own: Mapping[str, str]) -> dict[str, str]:
        """The client's headers under a request's own."""
        headers = self._headers | (own.to_dict() if isinstance(own, Headers) else dict(own))
        if KEY_HEADERS.isdisjoint(own):
            headers = self._key_headers | headers
        for name in _SET_BY_HTTP:
            headers.pop(name, None)
        if self._exposed and any(isinstance(value, Secret) for value in headers.values()):
            raise self._plain_http()
        return headers

    def scrub(self, error: Error, sent: Iterable[str], on_the_wire: Mapping[str, str]) -> None:
        """Cut every credential out of all that an error quotes, and only then bound it."""
        values = (*sent, *self._headers.values(), *self._key_headers.values())
        secrets = [*(each for each in values if isinstance(each, Secret)), *self._endpoint.secrets]
        secrets += [value for name, value in on_the_wire.items() if _SECRET_NAME.search(name)]
        pattern = _pattern(secrets)

        def clean(text: str) -> str:
            return pattern.sub("[redacted]", text)[:_KEPT_CHARACTERS]

        error.server_message = error.server_message and clean(error.server_message)
        error.code = error.code and clean(error.code)
        error.request_id = error.request_id and clean(error.request_id)
        causes = list(linked_errors(error))[1:]  # A traceback prints each of these.
        if any(pattern.search(f"{cause} {cause!r}") for cause in causes):
            error.__cause__ = error.__context__ = None

    def _plain_http(self) -> ConfigError:
        return ConfigError(
            f"A credential would go to {self._endpoint.host} over plain HTTP, where anyone on the "
            "way can read it. Use https://, or pass allow_http=True if you trust the network."
        )


def has_credential(headers: Mapping[str, str]) -> bool:
    return any(
        isinstance(value, Secret) or _SECRET_NAME.search(name) for name, value in headers.items()
    )


def _pattern(secrets: list[str]) -> re.Pattern[str]:
    forms = set()
    for secret in secrets:
        for bare in (str(secret), secret.partition(" ")[2]):  # With and without its scheme.
            escaped = json.dumps(bare)[1:-1]
            forms |= {bare, quote(bare, safe=""), escaped, escaped.replace("/", "\\/")}
    # A placeholder key such as "x" or "ollama" must not shred the words that hold it.
    alternatives = [
        re.escape(form) if len(form) >= _SHORT else rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"
        for form in sorted(forms - {""}, key=len, reverse=True)
    ]
    return re.compile("|".join(alternatives) or "(?!)")
