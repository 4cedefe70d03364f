"""A citation in any API's words."""

from collections.abc import Mapping
from typing import Any

from svir.core.model.parts import Citation, Opaque

_URLS = ("url", "uri", "source")
_TITLES = ("title", "document_title", "filename")
_QUOTES = ("cited_text", "content", "quote")


def citation_of(opaque: Opaque) -> Citation:
    inner = opaque.data.get(str(opaque.data.get("type")))  # Chat nests it under its own type.
    data = inner if isinstance(inner, Mapping) else opaque.data
    url, title, quote = (_first(data, names) for names in (_URLS, _TITLES, _QUOTES))
    return Citation(url=url, title=title, quote=quote, opaque=opaque)


def _first(data: Mapping[str, Any], names: tuple[str, ...]) -> str | None:
    return next((data[name] for name in names if isinstance(data.get(name), str)), None)
