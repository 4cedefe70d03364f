"""A stack behind Chat Completions, Responses, Messages and Gemini's API, for callers' own SDKs."""

from svir.server.gateway import Gateway
from svir.server.in_process import blocking_http_client, http_client

__all__ = ["Gateway", "blocking_http_client", "http_client"]
