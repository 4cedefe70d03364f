"""OpenAI's Chat Completions, and the many servers that speak it."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from svir.core.errors import ConfigError, Error
from svir.core.model.request import Request
from svir.core.model.values import Json
from svir.core.wire.apis.chat.decode_reply import ChatReader
from svir.core.wire.apis.chat.encode_request import ChatEncoder
from svir.core.wire.encode.api import Api, Outgoing, Target, mentions_field

MaxTokensField = Literal["max_tokens", "max_completion_tokens"]

_ABOUT_THE_VALUE = re.compile(
    r"too (large|high|big|small|low)|(less|greater|more) than|at (most|least)|exceed|range|[<>]",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class Chat(Api):
    name = ChatEncoder.api
    path = "/chat/completions"
    reader = ChatReader

    max_tokens_field: MaxTokensField | None = None
    include_usage: bool = True

    def __post_init__(self) -> None:
        if self.max_tokens_field not in (None, *get_args(MaxTokensField)):
            raise ConfigError("max_tokens_field must be 'max_tokens' or 'max_completion_tokens'.")

    def encode(self, request: Request, target: Target, avoid: frozenset[str]) -> Outgoing:
        first, other = self._max_tokens_fields(target)
        chosen: Json = {}
        if request.max_tokens is not None:
            chosen[other if first in avoid else first] = request.max_tokens
        if self.include_usage and "stream_options" not in avoid:
            chosen["stream_options"] = {"include_usage": True}
        return ChatEncoder(request, target, avoid).outgoing(self.path, chosen)

    def refused(
        self, error: Error, request: Request, target: Target, avoid: frozenset[str]
    ) -> frozenset[str]:
        chosen = ["stream_options"] if self.include_usage else []
        about_the_value = _ABOUT_THE_VALUE.search(error.server_message or "")
        if request.max_tokens and not self.max_tokens_field and not about_the_value:
            chosen.append(self._max_tokens_fields(target)[0])
        return (
            super()
            .refused(error, request, target, avoid)
            .union(
                field
                for field in chosen
                if field not in request.extra and mentions_field(error, field)
            )
        )

    def advice(self, error: Error) -> str | None:
        if not mentions_field(error, "reasoning_content") and not (
            mentions_field(error, "reasoning") and "messages" in (error.server_message or "")
        ):
            return None
        return (
            "Some servers demand earlier turns' reasoning and others refuse it: "
            "try the other value of the request's send_reasoning."
        )

    def _max_tokens_fields(self, target: Target) -> tuple[str, str]:
        if self.max_tokens_field:
            return self.max_tokens_field, self.max_tokens_field
        return target.rules.max_tokens_fields
