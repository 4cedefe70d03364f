"""Replies that are lists: vectors and models."""

import struct
from collections.abc import Iterable, Sequence

from svir.core.model.completion import Usage
from svir.core.model.listing import Model
from svir.core.model.values import Json


def list_of_vectors(
    vectors: Sequence[Sequence[float]], usage: Usage | None, model: str, *, as_base64: bool
) -> Json:
    """A reply in OpenAI's form."""
    written = [struct.pack(f"<{len(each)}f", *each) for each in vectors] if as_base64 else vectors
    tokens = usage.input if usage else 0
    return {
        "object": "list",
        "data": [
            {"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(written)
        ],
        "model": model,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }


def list_of_models(models: Iterable[Model]) -> Json:
    """One page that fits the types of both OpenAI's SDK and Anthropic's."""
    data = [one_model(model) for model in models]
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {"object": "list", "data": data, "has_more": False, "first_id": first, "last_id": last}


def one_model(model: Model) -> Json:
    """A model with every field that OpenAI's SDK or Anthropic's requires."""
    openai = {"object": "model", "created": 0, "owned_by": "svir"}
    anthropic = {
        "type": "model",
        "display_name": model.id,
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
        "max_input_tokens": model.context_length,
    }
    return {"id": model.id} | openai | anthropic
