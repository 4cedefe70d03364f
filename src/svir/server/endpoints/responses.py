"""The Responses API, with `previous_response_id` if the gateway keeps history."""

from dataclasses import dataclass, replace
from functools import partial

from svir import Completion
from svir.core.model.stored import encode
from svir.core.runtime.contexts import NotComparable
from svir.core.wire.apis.responses.encode_reply import ResponsesWriter
from svir.core.wire.serve.body import parse_body
from svir.core.wire.serve.node import Node
from svir.core.wire.serve.writer import new_id
from svir.server.endpoints.answers import Question, question_in, reply_to
from svir.server.exchange import Exchange
from svir.server.history import History, StoreFailed, Turn
from svir.server.refusals import refusal, unavailable

_NO_MODEL = "unnamed"


@dataclass(slots=True)
class _NewTurn:
    """What a body says about history. `input` is the caller's own items, as a JSON list."""

    body: Node
    input: bytes
    previous_id: str | None
    wants_storing: bool
    previous: Turn | None = None


class _KeptWriter(ResponsesWriter):
    def output(self, done: Completion, *, streams: bool) -> object:
        """Return the output items just as the caller gets them, before the reply's end."""
        if not streams:
            self.streaming, self.model = False, done.model or self.model
        self._finish(done)
        return self._body(done)["output"]


async def answer(exchange: Exchange) -> None:
    if (history := exchange.setup.history) is None:
        return await reply_to(exchange, await exchange.read(partial(question_in, exchange)))
    turn = await exchange.read(_new_turn)
    question = await _with_earlier_turns(exchange, history, turn)
    writer = _KeptWriter(question.request)
    question = replace(question, writer=writer)
    writer.id = id = new_id(writer.id_prefix)
    writer.previous_response_id, writer.store = turn.previous_id, turn.wants_storing

    async def keep(done: Completion) -> None:
        after = (turn.previous_id, turn.previous) if turn.previous_id and turn.previous else None
        output = encode(writer.output(done, streams=question.streams))
        try:
            await history.keep(exchange.context, id, after, turn.input, output)
        except StoreFailed as error:
            writer.store = False
            exchange.note("store_unavailable", store="history", cause=str(error))
        except NotComparable as error:
            writer.store = False
            exchange.note("dropped", what="history", by="gateway", cause=f"the context has {error}")

    return await reply_to(exchange, question, keep if turn.wants_storing else None)


async def count_tokens(exchange: Exchange) -> None:
    history = exchange.setup.history
    turn = await exchange.read(_new_turn if history else _without_history)
    names_a_model = turn.body.peek("model") is not None
    turn.body.data["model"] = turn.body.peek("model") if names_a_model else _NO_MODEL
    turn.body.data.setdefault("input", [])
    request = (await _with_earlier_turns(exchange, history, turn)).request
    if names_a_model:
        await exchange.check_model(request.model)
    tokens = await exchange.claim.work_on_body(request.estimate_tokens)
    await exchange.reply.json(200, {"object": "response.input_tokens", "input_tokens": tokens})


def _new_turn(body: Node) -> _NewTurn:
    previous_id, store = body.take("previous_response_id", str), body.take("store", bool)
    if isinstance(items := body.peek("input"), str):
        items = body.data["input"] = [{"role": "user", "content": items}]
    elif items is not None and not isinstance(items, list):
        raise body.invalid("input", "must be a string or a list")
    return _NewTurn(body, encode(items or []), previous_id or None, store is not False)


def _without_history(body: Node) -> _NewTurn:
    return _NewTurn(body, b"[]", None, False)


async def _with_earlier_turns(
    exchange: Exchange, history: History | None, turn: _NewTurn
) -> Question:
    """Decode the body as if the caller had sent the whole conversation."""
    earlier: list[Turn] = []
    if history is not None and turn.previous_id is not None:
        earlier = await _load(exchange, history, turn.previous_id)
        turn.previous = earlier[-1]

    def decode() -> Question:
        body, turn.body = turn.body, Node({})  # The call should not keep the parsed body.
        if earlier:
            lists = [bytes(items) for each in earlier for items in (each.input, each.output)]
            items = b",".join(each[1:-1] for each in lists if each != b"[]")
            stored = parse_body(b'{"input":[%b]}' % items, 2 * exchange.setup.room.max_body)
            body.data["input"] = stored.data["input"] + (body.peek("input") or [])
        return question_in(exchange, body)

    return await exchange.claim.work_on_body(decode)


async def _load(exchange: Exchange, history: History, id: str) -> list[Turn]:
    try:
        turns = await history.load(
            exchange.context, id, partial(exchange.claim.grow, is_whole=True)
        )
    except StoreFailed:
        raise unavailable("read earlier responses", "store_unavailable") from None
    except NotComparable:
        turns = None
    if turns is None:
        message = "The previous response was not found. Send the whole conversation instead."
        raise refusal(400, message, "previous_response_not_found")
    return turns
