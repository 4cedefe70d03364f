"""Anthropic's Messages API."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from svir.core.errors import Error
from svir.core.model.request import Request
from svir.core.model.values import Json, expect_positive
from svir.core.wire.api import Api, Target
from svir.core.wire.messages.decode_reply import MessagesReader
from svir.core.wire.messages.encode_request import NAME, encode, has_signed_thinking

_THINKING = "thinking"


@dataclass(frozen=True, kw_only=True)
class Messages(Api):
    name = NAME
    path = "/messages"
    reader = MessagesReader

    maker = "anthropic"
    default_url = "https://api.anthropic.com/v1"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    header_variables: ClassVar[Mapping[str, str]] = {}

    default_max_tokens: int

    def __post_init__(self) -> None:
        expect_positive(self.default_max_tokens, "default_max_tokens")

    def encode(self, request: Request, target: Target, avoid: frozenset[str]) -> Json:
        body = encode(request, target, with_thinking=_THINKING not in avoid)
        return body | {"max_tokens": request.max_tokens or self.default_max_tokens}

    def refused(self, error: Error, request: Request, target: Target) -> frozenset[str]:
        unbound = "bound to a different conversation" in (error.server_message or "")
        return frozenset([_THINKING] if unbound and has_signed_thinking(request, target) else [])

    def is_lasting(self, refused: str) -> bool:
        return False  # It is one conversation's history that was trimmed.

    def base_path(self, path: str, target: Target) -> str:
        return path if path.endswith("/v1") else f"{path}/v1"

    def headers(self, target: Target) -> dict[str, str]:
        return {"anthropic-version": "2026-10-21" if target.host == self.maker else "2023-06-01"}

    def key_headers(self, key: str, target: Target) -> dict[str, str]:
        bearer = {"authorization": f"Bearer {key}"}
        return bearer if target.host == self.maker else bearer | {"x-api-key": key}
