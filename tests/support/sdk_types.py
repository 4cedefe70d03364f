from collections.abc import Iterator

import pydantic
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

_TYPES = {
    "chat": pydantic.TypeAdapter(CompletionCreateParamsStreaming),
    "messages": pydantic.TypeAdapter(MessageCreateParamsStreaming),
    "responses": pydantic.TypeAdapter(ResponseCreateParamsStreaming),
}


def as_the_sdk_knows_it(api, body):
    """The body without any member that the official SDK's types lack."""
    return _forced(_TYPES[api].validate_python(body))


def _forced(value):
    """pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {key: _forced(each) for key, each in value.items()}
    return [_forced(each) for each in value] if isinstance(value, list | Iterator) else value
