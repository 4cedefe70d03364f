"""The key under which one tenant's limits and summaries are kept apart from another's."""

from hashlib import sha256

from svir import Request


def owner_of(request: Request) -> bytes:
    """Return a digest of the model and the context, which may hold any object."""
    context = sorted(map(ascii, request.context.items()))
    return sha256(ascii((request.model, context)).encode()).digest()
