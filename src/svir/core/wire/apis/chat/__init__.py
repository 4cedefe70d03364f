"""OpenAI's Chat Completions, and the many servers that speak it."""

from dataclasses import dataclass
from typing import Literal, get_args

from svir.core.errors import ConfigError, Error
from svir.core.model.values import Json
from svir.core.wire.apis.chat.decode_reply import ChatReader
from svir.core.wire.apis.chat.encode_request import ChatEncoder
from svir.core.wire.encode.api import Api, Outgoing, mentions_field
from svir.core.wire.encode.fit.fitting import Fitting

MaxTokensField = Literal["max_tokens", "max_completion_tokens"]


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

    def write(self, fitting: Fitting) -> Outgoing:
        profile, limit = fitting.profile, fitting.request.max_tokens
        chosen: Json = {}
        if limit is not None:
            first, other = profile.max_tokens_fields
            chosen[self.max_tokens_field or (other if profile.lacks(first) else first)] = limit
        asks_for_usage = self.include_usage and fitting.streams  # A whole answer always has it.
        if asks_for_usage and profile.lacks("stream_options"):
            fitting.adjust("stream_options")
        elif asks_for_usage:
            chosen["stream_options"] = {"include_usage": True}
        return ChatEncoder(fitting).outgoing(self.path, chosen)

    def advice(self, error: Error) -> str | None:
        if not mentions_field(error, "reasoning_content") and not (
            mentions_field(error, "reasoning") and "messages" in (error.server_message or "")
        ):
            return None
        return (
            "Some servers demand earlier turns' reasoning and others refuse it: "
            "try the other value of the request's send_reasoning."
        )
