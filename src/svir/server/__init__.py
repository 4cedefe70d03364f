"""A stack behind Chat Completions, Responses and Messages, for callers' own SDKs."""

from svir.server.gateway import Gateway
from svir.server.in_process import http_client

__all__ = ["Gateway", "http_client"]
