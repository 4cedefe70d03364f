"""Anthropic's Messages API."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NoReturn

from svir.core.errors import ConfigError, Error, UnsupportedError
from svir.core.model.request import Request
from svir.core.model.values import Json, expect_positive
from svir.core.wire.apis.messages.decode_reply import MessagesReader
from svir.core.wire.apis.messages.encode_request import (
    STALE_THINKING,
    SYSTEM_TURNS,
    THINKING_THROUGH,
    MessagesEncoder,
)
from svir.core.wire.encode.api import SIGNATURES, Api, Outgoing, Target, path_segment
from svir.core.wire.encode.passthrough import thinking_budget
from svir.core.wire.read.listings import Listing

_OF_A_PROJECT = re.compile(r"(.*?)(/projects/[^/]+/locations/[^/]+)")
_NAMES_A_TURN = re.compile(r"messages\.(\d{1,6})\.")
_NAMES_THE_ROLE = re.compile(
    r"\b(role|messages?)\b.{0,80}\bsystem\b|\bsystem\b.{0,40}\b(role|messages?)\b|messages\.\d+\.role",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class Messages(Api):
    name = MessagesEncoder.api
    path = "/messages"
    reader = MessagesReader

    maker = "anthropic"
    default_url = "https://api.anthropic.com/v1"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    header_variables: ClassVar[Mapping[str, str]] = {}

    default_max_tokens: int = 8192

    def __post_init__(self) -> None:
        expect_positive(self.default_max_tokens, "default_max_tokens")

    def encode(self, request: Request, target: Target, avoid: frozenset[str]) -> Outgoing:
        encoder = MessagesEncoder(request, target, avoid)
        budget = thinking_budget(request.extra) or thinking_budget(encoder.passthrough.fields)
        # The limit covers the thinking too, and must be above its budget.
        default = self.default_max_tokens + (budget if budget >= self.default_max_tokens else 0)
        chosen: Json = {"max_tokens": request.max_tokens or default}
        if not target.is_vertex:
            return encoder.outgoing(self.path, chosen)
        path = f"/models/{path_segment(request.model)}:streamRawPredict"
        outgoing = encoder.outgoing(
            path, chosen | {"anthropic_version": target.rules.anthropic_version}
        )
        outgoing.body.pop("model", None)
        return outgoing

    def listings(self, base: str, target: Target) -> list[Listing]:
        if target.is_vertex:
            raise UnsupportedError("Vertex has no list of Anthropic's models.", sent=False)
        return super().listings(base, target)

    def refused(
        self, error: Error, request: Request, target: Target, avoid: frozenset[str]
    ) -> frozenset[str]:
        said = error.server_message or ""
        if _NAMES_THE_ROLE.search(said) and any(each.role == "system" for each in request.messages):
            return frozenset([SYSTEM_TURNS])
        refused = super().refused(error, request, target, avoid)
        if not refused or avoid - {SYSTEM_TURNS}:
            return refused
        # Blocks that were made after a history was trimmed are valid, so first try to keep those.
        if target.rules.drops_stale_thinking and "different conversation" in said:
            return frozenset([STALE_THINKING])
        turn = _NAMES_A_TURN.search(said)
        return frozenset([THINKING_THROUGH + turn[1] if turn else SIGNATURES])

    def embedder(self, model: str, target: Target) -> NoReturn:
        raise UnsupportedError("The Messages API has no embeddings.", sent=False)

    def is_lasting(self, refused: str) -> bool:
        return refused == SYSTEM_TURNS

    def base_path(self, path: str, target: Target) -> str:
        if target.is_vertex:
            if not (project := _OF_A_PROJECT.match(path)):
                raise ConfigError(
                    "For Claude on Vertex, the URL's path is /v1/projects/ID/locations/REGION."
                )
            return f"{project[1] or '/v1'}{project[2]}/publishers/anthropic"
        if target.host == "aws.bedrock" and not path:
            return "/anthropic/v1"
        return path if path.endswith("/v1") else f"{path}/v1"

    def headers(self, target: Target) -> dict[str, str]:
        return {} if target.is_vertex else {"anthropic-version": target.rules.anthropic_version}

    def key_headers(self, key: str, target: Target) -> dict[str, str]:
        bearer = {"authorization": f"Bearer {key}"}
        return bearer if target.rules.one_key_header else bearer | {"x-api-key": key}
