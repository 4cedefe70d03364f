"""A citation in any API's words."""

from collections.abc import Mapping
from typing import Any

from svir.core.model.parts import Citation, Opaque

_URLS = ("url", "uri", "source")
_TITLES = ("title", "document_title", "filename")
_QUOTES = ("cited_text", "content", "quote", "text")


def citation_of(opaque: Opaque) -> Citation:
    inner = opaque.data.get(str(opaque.data.get("type")))  # Chat nests it under its own type.
    data = inner if isinstance(inner, Mapping) else opaque.data
    if isinstance(cited := data.get("sourceContent"), list):  # Converse's.
        web = data["location"].get("web") if isinstance(data.get("location"), Mapping) else None
        said = "".join(str(each.get("text", "")) for each in cited if isinstance(each, Mapping))
        data = {**data, **(web if isinstance(web, Mapping) else {}), "quote": said or None}
    url, title, quote = (_first(data, names) for names in (_URLS, _TITLES, _QUOTES))
    return Citation(url=url, title=title, quote=quote, opaque=opaque)


def _first(data: Mapping[str, Any], names: tuple[str, ...]) -> str | None:
    return next((data[name] for name in names if isinstance(data.get(name), str)), None)
