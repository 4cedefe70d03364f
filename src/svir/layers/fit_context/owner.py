"""The key under which one tenant's limits and summaries are kept apart from another's."""

from hashlib import sha256

from svir import Request
from svir.layers._helpers import NotComparable, digest_of


def owner_of(request: Request) -> bytes:
    """Return a digest of the model and the context, which may hold any object."""
    context = sorted(_identity(name, value) for name, value in request.context.items())
    return sha256(ascii((request.model, context)).encode()).digest()


def _identity(name: str, value: object) -> str:
    """Identify a value by more than how it prints, since two tenants' secrets print alike."""
    try:
        return digest_of({name: value})
    except NotComparable:
        return ascii((name, value, id(value)))
