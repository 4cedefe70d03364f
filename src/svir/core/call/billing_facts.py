"""Finds what a price depends on, where an API puts it outside its usage report.

Everything here reads untrusted JSON, so a field of the wrong type counts as absent.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from svir.core.model.completion import Usage
from svir.core.model.parts import PASSTHROUGH, Native, data_of, with_attachments
from svir.core.model.request import Request
from svir.core.model.values import EMPTY, FrozenDict

# Google bills these models once for a prompt that searched, and later ones for each query.
_BILLED_BY_PROMPT = re.compile(r"gemini-[12]\b")
_SEARCH_TOOLS = ("web_search", "nova_grounding")
_DOCUMENT_LINKS = (
    ("source", "url"),
    ("source", "s3Location", "uri"),
    ("file_data",),
    ("file_url",),
    ("document_url",),
    ("fileUri",),
    ("file_uri",),
)


def routed_model(extra: Mapping[str, Any]) -> str | None:
    """Return the model that Bedrock's prompt router chose."""
    if "trace" not in extra:
        return None
    return _name(_at(extra, "trace", "promptRouter", "invokedModelId"))


def reported_tier(fields: Mapping[str, Any]) -> str | None:
    tier = fields.get("service_tier") or fields.get("serviceTier")
    return _name(tier.get("type") if isinstance(tier, dict) else tier)


def requested_tier(request: Request) -> str | None:
    """Return the tier that a request asks for. Anthropic's fast mode counts as the tier "fast"."""
    for fields in (request.extra, data_of(request).get(PASSTHROUGH)):
        if isinstance(fields, Mapping):
            if fields.get("speed") == "fast":
                return "fast"
            if tier := reported_tier(fields):
                return tier
    return None


def tool_usage(
    model: str, extra: Mapping[str, Any], natives: Sequence[Native], final_usage: Usage | None
) -> Mapping[str, int]:
    """Return `Charge.tool_usage`. A vendor's own count wins over the searches that were seen."""
    reported = extra.get("tool_usage")
    if not (natives or reported or "groundingMetadata" in extra or "executed_tools" in extra):
        return EMPTY
    web_searches = _count(_at(reported, "web_search", "num_requests"))
    if final_usage is not None and "server_tool_use" in final_usage.extra:
        web_searches = 0
    elif web_searches is None:
        web_searches = sum(_is_web_search(part.data) for part in natives)
        web_searches += _google_searches(model, extra) + _groq_searches(extra)
    counts = {
        "web_searches": web_searches,
        "file_searches": sum(_is_call(part.data, "file_search_call") for part in natives),
        "image_input_tokens": _count(_at(reported, "image_gen", "input_tokens")),
        "image_output_tokens": _count(_at(reported, "image_gen", "output_tokens")),
    }
    return FrozenDict({name: count for name, count in counts.items() if count})


def _is_web_search(data: Mapping[str, Any]) -> bool:
    if _is_call(data, "web_search_call"):
        return _at(data, "action", "type") in ("search", None)  # Opening a page is not billed.
    use = data.get("toolUse", data)
    return _at(use, "type") == "server_tool_use" and _at(use, "name") in _SEARCH_TOOLS


def _is_call(data: Mapping[str, Any], kind: str) -> bool:
    return data.get("type") == kind and data.get("status") != "failed"


def _google_searches(model: str, extra: Mapping[str, Any]) -> int:
    queries = {
        query
        for kind in ("webSearchQueries", "imageSearchQueries")
        for query in _items(_at(extra, "groundingMetadata", kind))
        if _name(query)
    }
    return min(len(queries), 1) if _BILLED_BY_PROMPT.search(model) else len(queries)


def _groq_searches(extra: Mapping[str, Any]) -> int:
    """Count by index, since a stream shows each tool as it starts and again as it ends."""
    tools = _items(extra.get("executed_tools"))
    return len({_count(_at(tool, "index")) for tool in tools if _at(tool, "type") == "search"})


def linked_documents(request: Request) -> int:
    """Count the documents that the vendor fetches, whose size only the vendor knows."""
    parts = (part for message in request.messages for part in with_attachments(message.parts))
    pending: list[Any] = [part.data for part in parts if isinstance(part, Native)]
    found = 0
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict) and not _is_image(value):
            if any(_is_link(_at(value, *path)) for path in _DOCUMENT_LINKS):
                found += 1
            else:
                pending += value.values()
    return found


def _is_image(data: Mapping[str, Any]) -> bool:
    media_type = _name(data.get("mimeType") or data.get("mime_type")) or ""
    return data.get("type") == "image" or "image" in data or media_type.startswith("image/")


def _is_link(value: object) -> bool:
    return isinstance(value, str) and value[:5].lower() != "data:" and "://" in value[:16]


def _at(data: Any, *path: str) -> Any:
    for name in path:
        data = data.get(name) if isinstance(data, dict) else None
    return data


def _items(value: object) -> Iterable[Any]:
    return value if isinstance(value, list) else ()


def _name(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**63 else None
