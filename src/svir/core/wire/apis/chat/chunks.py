"""The fields of a Chat Completions chunk that svir reads. All others are skipped unparsed."""

from typing import Any

import msgspec


class Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class Call(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    extra_content: Any = None
    custom: Any = None


class Delta(msgspec.Struct, gc=False):
    content: str | list[Any] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | dict[str, Any] | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[Call] | None = None
    function_call: Function | None = None
    executed_tools: list[dict[str, Any]] | None = None
    audio: Any = None
    images: Any = None
    annotations: Any = None
    extra_content: Any = None


class Choice(msgspec.Struct, gc=False):
    index: int | None = None
    delta: Delta | None = None
    message: Delta | None = None
    text: Any = None
    finish_reason: str | None = None
    logprobs: Any = None
    content_filter_results: dict[str, Any] | None = None
    usage: Any = None
    error: Any = None


class Chunk(msgspec.Struct, gc=False):
    id: Any = None
    model: Any = None
    choices: list[Choice] | None = None
    usage: Any = None
    error: Any = None
    object: Any = None
    type: Any = None


CHUNK = msgspec.json.Decoder(Chunk)
