"""Native parts from a user or a tool that have an exact counterpart on other APIs."""

import binascii
import json
import re
from collections.abc import Mapping
from typing import Any

from svir.core.model.attachments import Document, TextFile
from svir.core.model.parts import ANY_PROVIDER, Native, Opaque, Part, Text
from svir.core.wire.common.fields import PDF, listed, mapping
from svir.core.wire.encode.fit.fitting import Fitting

MEDIA_TYPE = "media_type"
"""The key in a document's opaque data of its media type, if that is not PDF."""

_DATA_URL = re.compile(r"data:([^;,]{1,200})(?:;[^,]{0,200})?;base64,")
_TEXT_TYPES = re.compile(r"text/.+|application/(json|xml|(x-)?yaml|csv)")


def portable(fit: Fitting, part: Part) -> Part:
    """Return a part that the model takes in place of a native one, or else the part itself."""
    if not isinstance(part, Native):
        return part
    data, kind = part.data, part.data.get("type")
    is_own = part.api == fit.api
    if kind == "tool_reference" and not (is_own and fit.profile.takes_tool_references):
        name = str(data.get("tool_name"))
        fit.adjust("tool_reference")
        return Text(f"The tool {fit.renamed_tools.get(name, name)} is now available.")
    if is_own:
        return part
    counterpart = _as_text(data) or _inline_file(fit, data) or _linked_file(fit, data)
    if counterpart is not None:
        fit.adjust("files")
    return counterpart or part


def _as_text(data: Mapping[str, Any]) -> Text | None:
    """Read Anthropic's search results, and its documents that are made of text blocks."""
    if data.get("type") == "search_result":
        blocks, labels = data.get("content"), [data.get("title"), data.get("source")]
    elif data.get("type") == "document":
        blocks, labels = mapping(data.get("source")).get("content"), [data.get("title")]
    else:
        return None
    texts = (
        [blocks] if isinstance(blocks, str) else [mapping(b).get("text") for b in listed(blocks)]
    )
    if not texts or not all(isinstance(text, str) for text in texts):
        return None
    heading = ", ".join(json.dumps(label, ensure_ascii=False) for label in labels if label)
    return Text("\n".join([f"Source {heading}:" if heading else "Source:", *map(str, texts)]))


def _inline_file(fit: Fitting, data: Mapping[str, Any]) -> Part | None:
    file = mapping(data.get("file")) or data  # Chat nests what Responses has at the top.
    url, name = file.get("file_data"), str(file.get("filename") or "document")
    if isinstance(url, str) and (inline := _DATA_URL.match(url)):
        media_type, encoded = inline[1].lower(), url[inline.end() :]
    elif blob := mapping(data.get("inlineData")):
        media_type, encoded = str(blob.get("mimeType")), str(blob.get("data"))
    elif (audio := mapping(data.get("input_audio"))) and audio.get("format"):
        media_type, encoded = f"audio/{audio['format']}", str(audio.get("data"))
    else:
        return None
    is_text = _TEXT_TYPES.fullmatch(media_type)
    if not (is_text or media_type == PDF or fit.profile.file_types.fullmatch(media_type)):
        return None
    try:
        content = binascii.a2b_base64(encoded.replace("-", "+").replace("_", "/") + "==")
        if is_text:
            return TextFile(name=name, data=content.decode("utf-8-sig").encode())
    except ValueError:
        return None
    opaque = Opaque(api=fit.api, provider=ANY_PROVIDER, data={MEDIA_TYPE: media_type})
    return Document(name=name, data=content, opaque=opaque)


def _linked_file(fit: Fitting, data: Mapping[str, Any]) -> Native | None:
    """Write a PDF's URL in this API's form, if the API fetches documents."""
    source = mapping(data.get("source")) if data.get("type") == "document" else {}
    url = source.get("url") or data.get("file_url") or data.get("document_url")
    if mapping(data.get("fileData")).get("mimeType") == PDF:
        url = data["fileData"].get("fileUri")
    if not isinstance(url, str) or not url.startswith(("https://", "http://")):
        return None
    forms: dict[str, dict[str, Any]] = {
        "messages": {"type": "document", "source": {"type": "url", "url": url}},
        "responses": {"type": "input_file", "file_url": url},
        "gemini": {"fileData": {"mimeType": PDF, "fileUri": url}},
    }
    return Native(fit.api, forms[fit.api]) if fit.api in forms else None
