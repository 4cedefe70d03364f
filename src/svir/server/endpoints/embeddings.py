"""Embeddings, in OpenAI's form."""

import asyncio
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from svir import ProtocolError
from svir.core.model.embeddings import checked
from svir.core.model.stored import encode
from svir.core.wire.serve.decoder import unsupported
from svir.core.wire.serve.node import Node
from svir.server.exchange import Exchange

MAX_TEXTS = 4096

# A float takes 32 bytes in a list, and parsing many holds the event loop. So a long list goes in
# batches of about this many floats, and each is encoded before the next is asked for.
_FLOATS_IN_A_BATCH = 800_000
_LONGEST_USUAL_VECTOR = 3072
_VECTORS_IN_A_PIECE = 16

Entry = Callable[[int, Sequence[float]], object]
"""Returns the JSON for a vector, given its position and its numbers."""


@dataclass(frozen=True, slots=True)
class Wanted:
    model: str
    texts: list[str]
    dimensions: int | None


@dataclass(slots=True)
class Encoded:
    """The vectors as the pieces of a JSON list, without its brackets."""

    model: str
    tokens: int = 0
    pieces: list[bytes] = field(default_factory=list)


async def embed(exchange: Exchange) -> None:
    wanted, as_base64 = await exchange.read(partial(_read, exchange))

    def entry(index: int, vector: Sequence[float]) -> object:
        embedding = struct.pack(f"<{len(vector)}f", *vector) if as_base64 else vector
        return {"object": "embedding", "index": index, "embedding": embedding}

    await exchange.check_model(wanted.model)
    with exchange.calling():
        done = await embed_in_batches(exchange, wanted, entry)
        usage = {"prompt_tokens": done.tokens, "total_tokens": done.tokens}
        end = b"]," + encode({"model": done.model, "usage": usage})[1:]
        await exchange.reply.encoded_json(200, [b'{"object":"list","data":[', *done.pieces, end])


async def embed_in_batches(exchange: Exchange, wanted: Wanted, entry: Entry) -> Encoded:
    """Call the stack for the vectors and encode them. Use it within `exchange.calling()`."""
    texts, encoded = checked(wanted.texts), Encoded(wanted.model)
    position, length = 0, wanted.dimensions
    while position < len(texts):
        batch = texts[position : position + _FLOATS_IN_A_BATCH // (length or _LONGEST_USUAL_VECTOR)]
        done = await exchange.setup.client.embed(
            wanted.model, batch, dimensions=wanted.dimensions, context=exchange.context
        )
        if position and len(done.vectors[0]) != length:
            raise ProtocolError("The vectors differ in length from one batch to the next.")
        length = len(done.vectors[0])
        encoded.model = done.model or encoded.model
        encoded.tokens += done.usage.input if done.usage else 0
        for start in range(0, len(batch), _VECTORS_IN_A_PIECE):
            vectors = enumerate(done.vectors[start : start + _VECTORS_IN_A_PIECE], position + start)
            piece = encode([entry(*each) for each in vectors])[1:-1]
            encoded.pieces.append(b"," + piece if encoded.pieces else piece)
            await asyncio.sleep(0)
        position += len(batch)
        del done, vectors
    exchange.expect_reading()
    return encoded


def _read(exchange: Exchange, body: Node) -> tuple[Wanted, bool]:
    """Return what is wanted, and whether it is wanted as base64."""
    texts = body.data.pop("input", None)
    texts = [texts] if isinstance(texts, str) else texts
    if not isinstance(texts, list) or not 0 < len(texts) <= MAX_TEXTS:
        raise body.invalid("input", f"must be a string, or a list of 1 to {MAX_TEXTS:,} strings")
    if not all(isinstance(each, str) for each in texts):
        raise unsupported("input", "send text, since tokens mean something to only one model")
    if (dimensions := body.take("dimensions", int)) is not None and not 0 < dimensions <= 65_536:
        raise body.invalid("dimensions", "must be from 1 to 65,536")
    if (form := body.take("encoding_format", str)) not in (None, "float", "base64"):
        raise body.invalid("encoding_format", "must be float or base64")
    wanted = Wanted(body.name("model"), texts, dimensions)
    exchange.note_dropped(list(body.rest()))
    return wanted, form == "base64"
