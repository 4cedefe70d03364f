"""The HTTP response behind a stream or an error."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True, kw_only=True)
class Response:
    """The HTTP response behind a stream or an error.

    Attributes:
        status: Its status.
        headers: Its headers, to look up in any letter case.
        request_id: The server's id for the request.
        endpoint: The URL that answered, without its query or user name.
        provider: The OpenTelemetry name of the provider.
    """

    status: int
    headers: Mapping[str, str] = field(repr=False)
    request_id: str | None
    endpoint: str
    provider: str
