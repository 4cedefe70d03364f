"""Google's Gemini API, on its own host and on Vertex."""

import re
from collections.abc import Mapping
from typing import ClassVar

from svir.core.errors import UnsupportedError
from svir.core.wire.apis.gemini.decode_reply import GeminiReader
from svir.core.wire.apis.gemini.embedders import BatchEmbedder, ContentEmbedder, PredictEmbedder
from svir.core.wire.apis.gemini.encode_request import GeminiEncoder
from svir.core.wire.encode.api import Api, Outgoing, Target, path_segment
from svir.core.wire.encode.embedder import Embedder
from svir.core.wire.encode.fit.fitting import Fitting
from svir.core.wire.read.listings import Listing

_PASTED = re.compile(r"/(models|endpoints)(/[^/]*)?$")
_TUNED_ON_VERTEX = re.compile(
    r"(?:(projects/[\w-]+/locations/[\w-]+/)?endpoints/|(?=\d+$))([\w-]+)"
)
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

    def write(self, fitting: Fitting) -> Outgoing:
        path = _path_of(fitting.request.model, fitting.target)
        method = "streamGenerateContent?alt=sse" if fitting.streams else "generateContent"
        return GeminiEncoder(fitting).outgoing(f"{path}:{method}")

    def embedder(self, model: str, target: Target) -> Embedder:
        path, profile = _path_of(model, target), self.profile(target, _bare(model))
        if profile.embedder == "content":
            return ContentEmbedder(path)
        if profile.embedder == "predict":
            return PredictEmbedder(path, most=profile.texts_in_a_batch)
        return BatchEmbedder(path, _bare(model))

    def url(self, base: str, path: str) -> str:
        """A tuned model's endpoint is under the location, and not under a publisher."""
        if not path.startswith(("/endpoints/", "/projects/")):
            return base + path
        location = base.partition("/publishers/")[0]
        project, _, endpoint = path.partition("/endpoints/")
        # A model's name may be untrusted, so it cannot choose another project.
        if not location.endswith(project):
            raise UnsupportedError(
                "The `model` is an endpoint of another project or location than the URL's.",
                sent=False,
            )
        return f"{location}/endpoints/{endpoint}"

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


def _path_of(model: str, target: Target) -> str:
    if target.is_vertex and (tuned := _TUNED_ON_VERTEX.fullmatch(model)):
        return f"/{tuned[1] or ''}endpoints/{path_segment(tuned[2])}"
    if model.startswith("tunedModels/") and not target.is_vertex:
        return f"/tunedModels/{path_segment(model.removeprefix('tunedModels/'))}"
    return f"/models/{path_segment(_bare(model))}"
