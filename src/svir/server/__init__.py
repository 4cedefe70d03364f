"""A stack behind the three wire APIs, for callers that keep their own SDK."""

from svir.server.gateway import Gateway
from svir.server.in_process import http_client

__all__ = ["Gateway", "http_client"]
