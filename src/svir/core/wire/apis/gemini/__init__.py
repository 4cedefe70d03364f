"""Google's Gemini API, on its own host and on Vertex."""

import re
from collections.abc import Mapping
from typing import ClassVar

from svir.core.model.request import Request
from svir.core.wire.apis.gemini.decode_reply import GeminiReader
from svir.core.wire.apis.gemini.embedders import BatchEmbedder, ContentEmbedder, PredictEmbedder
from svir.core.wire.apis.gemini.encode_request import GeminiEncoder
from svir.core.wire.encode.api import Api, Outgoing, Target, path_segment
from svir.core.wire.encode.embedder import Embedder
from svir.core.wire.read.listings import Listing

_PASTED = re.compile(r"/models(/[^/]*)?$")
_OF_A_PROJECT = re.compile(r"/projects/[^/]+/locations/[^/]+")
_PAGES = ("nextPageToken", "pageToken")


class Gemini(Api):
    name = GeminiEncoder.api
    path = "/models"
    reader = GeminiReader

    maker = "gcp.gemini"
    default_url = "https://generativelanguage.googleapis.com"
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    header_variables: ClassVar[Mapping[str, str]] = {}

    def encode(self, request: Request, target: Target, avoid: frozenset[str]) -> Outgoing:
        path = f"{_path_of(request.model)}:streamGenerateContent?alt=sse"
        return GeminiEncoder(request, target, avoid).outgoing(path)

    def embedder(self, model: str, target: Target) -> Embedder:
        path, name = _path_of(model), _bare(model)
        if not target.is_vertex:
            return BatchEmbedder(path, name)
        if name.startswith("gemini") and not name.endswith("-001"):
            return ContentEmbedder(path)
        return PredictEmbedder(path, most=1 if name.startswith("gemini") else 250)

    def provider_at(self, path: str) -> str:
        return (
            "gcp.vertex_ai" if "/publishers/" in path or _OF_A_PROJECT.search(path) else self.maker
        )

    def base_path(self, path: str, target: Target) -> str:
        path = _PASTED.sub("", path)
        if not target.is_vertex:
            return path or "/v1beta"
        return path if "/publishers/" in path else f"{path or '/v1beta1'}/publishers/google"

    def key_headers(self, key: str, target: Target) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def listings(self, base: str, target: Target) -> list[Listing]:
        if not target.is_vertex:
            return [Listing(f"{base}/models", "models", "name", _PAGES)]
        url = _OF_A_PROJECT.sub("", base).replace("/v1/", "/v1beta1/") + "/models"
        project = re.search("/projects/([^/]+)", base)
        headers = (("x-goog-user-project", project[1]),) if project else ()
        return [Listing(url, "publisherModels", "name", _PAGES, headers)]


def _bare(model: str) -> str:
    return model.removeprefix("publishers/google/").removeprefix("models/")


def _path_of(model: str) -> str:
    return f"/models/{path_segment(_bare(model))}"
