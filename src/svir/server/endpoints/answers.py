"""Answering a request, streamed or whole, in any served API."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from svir import Completed, Completion, EventStream, Request
from svir.core.model.stored import encode
from svir.core.wire.serve.body import decode_request
from svir.core.wire.serve.node import Node
from svir.core.wire.serve.sealing import unsealed
from svir.core.wire.serve.writer import Writer
from svir.server.exchange import Exchange
from svir.server.policy import Screening

_GATHER_SECONDS, _QUICK_WRITES, _SMALL_WRITE = 0.012, 3, 8192


@dataclass(frozen=True, slots=True)
class Question:
    """A caller's request, and how it wants the reply."""

    request: Request
    writer: Writer
    streams: bool


async def answer(exchange: Exchange) -> None:
    await reply_to(exchange, await exchange.read(partial(question_in, exchange)))


async def count_tokens(exchange: Exchange) -> None:
    request = (await exchange.read(partial(question_in, exchange))).request
    await exchange.check_model(request.model)
    tokens = await exchange.claim.work_on_body(request.estimate_tokens)
    await exchange.reply.json(200, {"input_tokens": tokens})


def question_in(exchange: Exchange, body: Node) -> Question:
    """Screen and decode a body. This may run in a thread."""
    streams = body.peek("stream") is True
    wants_usage = body.peek("stream_options", "include_usage") is True
    screening = Screening(exchange.setup.policy)
    decoder = exchange.served.decoder(body, screening)
    request = unsealed(
        decode_request(decoder, context=exchange.context, headers=exchange.passed_headers())
    )
    exchange.note_dropped(screening.dropped)
    return Question(request, exchange.served.writer(request, usage=wants_usage), streams)


async def reply_to(
    exchange: Exchange,
    question: Question,
    before_the_end: Callable[[Completion], Awaitable[None]] | None = None,
) -> None:
    """Call the stack and write its answer. `before_the_end` runs before the caller sees the end."""
    request, writer, reply = question.request, question.writer, exchange.reply
    await exchange.check_model(request.model)
    if question.streams:
        exchange.stream_writer = writer
        if exchange.setup.keep_alive:
            reply.keep_alive(exchange.setup.keep_alive, writer.keep_alive)
    with exchange.calling():
        if question.streams:
            async with await exchange.setup.client.call(request) as stream:
                stream.on_end(exchange.expect_reading)
                done = await _relay(stream, exchange, writer)
        else:
            done = await exchange.setup.client.complete(request)
            exchange.expect_reading()
        if before_the_end is not None:
            await before_the_end(done)
        if question.streams:
            writer.end(done)
            exchange.note_dropped(writer.dropped)
            await reply.write(writer.take(), last=True)
        else:
            body = encode(writer.whole(done))
            exchange.note_dropped(writer.dropped)
            await reply.encoded_json(200, [body])


async def _relay(stream: EventStream, exchange: Exchange, writer: Writer) -> Completion:
    """Write the events that have arrived together in one write.

    A read or a write costs far more than a token does. So when tokens come faster than a screen
    can show them, this pauses to let a few gather. It stops doing so if pauses gather nothing, as
    behind a layer that makes each event only when it is asked for.
    """
    writer.first_usage = stream.usage
    now, quick_writes, written_at = asyncio.get_running_loop().time, 0, 0.0
    empty_pauses = 0 if stream.response else _QUICK_WRITES
    unwritten, has_paused = 0, False
    async for event in stream:
        if type(event) is Completed:
            return event.completion
        writer.write(event)
        unwritten += 1
        if stream.would_wait and (data := writer.take()):
            exchange.note_dropped(writer.dropped)
            await exchange.reply.write(data)
            if has_paused:
                empty_pauses = empty_pauses + 1 if unwritten == 1 else 0
            quick_writes = quick_writes + 1 if now() - written_at < _GATHER_SECONDS / 2 else 0
            is_worth_it = empty_pauses < _QUICK_WRITES and len(data) < _SMALL_WRITE
            if has_paused := quick_writes >= _QUICK_WRITES and is_worth_it:
                await stream.let_events_gather(_GATHER_SECONDS)
            unwritten, written_at = 0, now()
    return await stream.completion()
