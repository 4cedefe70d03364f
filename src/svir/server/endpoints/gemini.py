"""Gemini's routes. Each has the model in its path, and its method after the last colon."""

from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import parse_qs

from svir import Completion, Model
from svir.core.model.values import Json
from svir.core.wire.apis.gemini.encode_reply import GeminiWriter
from svir.core.wire.apis.gemini.spelling import respell, with_camel_names
from svir.core.wire.common.fields import only_set
from svir.core.wire.serve.decoder import unsupported
from svir.core.wire.serve.node import Node
from svir.server.endpoints.answers import Question, question_in, reply_to
from svir.server.endpoints.embeddings import MAX_TEXTS, Wanted, embed_in_batches
from svir.server.endpoints.models import usable_model, usable_models
from svir.server.exchange import Exchange
from svir.server.refusals import refusal

_METHODS = (
    "generateContent",
    "streamGenerateContent",
    "countTokens",
    "embedContent",
    "batchEmbedContents",
)


class _ListWriter(GeminiWriter):
    """Without `alt=sse`, Google streams a JSON list of chunks. This list has only one."""

    def whole(self, done: Completion) -> Any:
        return [super().whole(done)]


async def generate(exchange: Exchange) -> None:
    question = await exchange.read(partial(_question_in, exchange))
    await reply_to(exchange, replace(question, streams=False))


async def stream(exchange: Exchange) -> None:
    question = await exchange.read(partial(_question_in, exchange))
    query = parse_qs(exchange.query.decode("latin-1"))
    as_events = "sse" in query.get("alt", query.get("$alt", ()))
    writer = question.writer if as_events else _ListWriter(question.request)
    await reply_to(exchange, replace(question, writer=writer, streams=as_events))


async def count_tokens(exchange: Exchange) -> None:
    def read(body: Node) -> Question:
        body.data = with_camel_names(body.data)
        is_wrapped = "generateContentRequest" in body.data
        return _question_in(exchange, body.child("generateContentRequest") if is_wrapped else body)

    request = (await exchange.read(read)).request
    await exchange.check_model(request.model)
    tokens = await exchange.claim.work_on_body(request.estimate_tokens)
    await exchange.reply.json(200, {"totalTokens": tokens})


async def embed_one(exchange: Exchange) -> None:
    await _embed(exchange, is_batch=False)


async def embed_batch(exchange: Exchange) -> None:
    await _embed(exchange, is_batch=True)


async def unknown_method(exchange: Exchange) -> None:
    method = exchange.parameters["method"][:60]
    raise refusal(404, f"This gateway does not serve the method {method!a}.", "unknown_route")


async def list_models(exchange: Exchange) -> None:
    await exchange.reply.json(200, {"models": [*map(_described, await usable_models(exchange))]})


async def show_model(exchange: Exchange) -> None:
    model = await usable_model(exchange, exchange.parameters["model"])
    await exchange.reply.json(200, _described(model))


def _question_in(exchange: Exchange, body: Node) -> Question:
    body.data["model"] = f"models/{exchange.parameters['model']}"
    return question_in(exchange, body)


def _described(model: Model) -> Json:
    return only_set(
        name=f"models/{model.id}",
        displayName=model.id,
        inputTokenLimit=model.context_length,
        supportedGenerationMethods=_METHODS,
    )


async def _embed(exchange: Exchange, *, is_batch: bool) -> None:
    wanted = await exchange.read(partial(_wanted_vectors, exchange, is_batch))
    await exchange.check_model(wanted.model)
    with exchange.calling():
        done = await embed_in_batches(exchange, wanted, lambda _, vector: {"values": vector})
        start, end = (b'{"embeddings":[', b"]") if is_batch else (b'{"embedding":', b"")
        usage = b',"usageMetadata":{"promptTokenCount":%d}}' % done.tokens
        await exchange.reply.encoded_json(200, [start, *done.pieces, end + usage])


def _wanted_vectors(exchange: Exchange, is_batch: bool, body: Node) -> Wanted:
    try:
        respell(body.data)
    except RecursionError:
        raise body.invalid(None, "is nested too deeply") from None
    requests = [*body.children("requests", required=True)] if is_batch else [body]
    if not 0 < len(requests) <= MAX_TEXTS:
        raise body.invalid("requests", f"must be a list of 1 to {MAX_TEXTS:,} requests")
    texts = [_text_of(each.child("content")) for each in requests]
    if len(dimensions := {_dimensions_of(each) for each in requests}) > 1:
        raise unsupported("outputDimensionality", "it must be the same in all the requests")
    exchange.note_dropped([n for each in (body, *requests) for n in each.rest() if n != "model"])
    body.data["model"] = exchange.parameters["model"]
    return Wanted(body.name("model").strip(), texts, dimensions.pop())


def _text_of(content: Node) -> str:
    """A content has one vector, however many parts it has."""
    content.take("role", str)
    texts = []
    for part in content.children("parts", required=True):
        if (text := part.take("text", str)) is None:
            raise unsupported(part.path(), "only text can be embedded")
        texts.append(text)
    return "\n".join(texts)


def _dimensions_of(request: Node) -> int | None:
    for node in (request.child("embedContentConfig"), request):
        if (dimensions := node.take("outputDimensionality", int)) is not None:
            if not 0 < dimensions <= 65_536:
                raise node.invalid("outputDimensionality", "must be from 1 to 65,536")
            return dimensions
    return None
