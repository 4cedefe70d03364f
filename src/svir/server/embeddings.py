"""The body of a request for embeddings."""

from dataclasses import dataclass

from svir.core.wire.serve.decoder import unsupported
from svir.core.wire.serve.node import Node

_MAX_TEXTS = 4096


@dataclass(frozen=True, slots=True)
class Wanted:
    model: str
    texts: list[str]
    dimensions: int | None
    as_base64: bool


def read_body(body: Node) -> Wanted:
    texts = body.data.pop("input", None)
    texts = [texts] if isinstance(texts, str) else texts
    if not isinstance(texts, list) or not 0 < len(texts) <= _MAX_TEXTS:
        raise body.invalid("input", f"must be a string, or a list of 1 to {_MAX_TEXTS:,} strings")
    if not all(isinstance(each, str) for each in texts):
        raise unsupported("input", "send text, since tokens mean something to only one model")
    if (dimensions := body.take("dimensions", int)) is not None and not 0 < dimensions <= 65_536:
        raise body.invalid("dimensions", "must be from 1 to 65,536")
    if (form := body.take("encoding_format", str)) not in (None, "float", "base64"):
        raise body.invalid("encoding_format", "must be float or base64")
    return Wanted(body.name("model"), texts, dimensions, form == "base64")
