"""A list of texts as calls that pass through a client's layers."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from svir.core.model.completion import Completion
from svir.core.model.embeddings import Embeddings, batches, check_vectors, checked, joined
from svir.core.model.message import Message
from svir.core.model.request import Request
from svir.core.model.values import tuple_of

USUAL_BATCH = 2048


async def embed(
    complete: Callable[[Request], Awaitable[Completion]],
    batch_size: Callable[[str], int],
    model: str,
    texts: Iterable[str],
    dimensions: int | None,
    context: Mapping[str, Any] | None,
) -> Embeddings:
    request = Request(model, operation="embeddings", dimensions=dimensions, context=context or {})
    listed, answers = checked(list(tuple_of(str, texts, "texts"))), []
    for batch in batches(listed, batch_size(request.model)):
        answers.append(await complete(request.replace(messages=[*map(Message.user, batch)])))
        check_vectors(answers[-1].vectors, len(batch), None)  # A layer may have changed them.
    done = joined(answers)
    check_vectors(done.vectors, len(listed), None)
    return Embeddings(vectors=done.vectors, usage=done.usage, model=done.model)
