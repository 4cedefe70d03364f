"""The seam between the transport and a wire API. A new API is one subclass of `Api`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import ClassVar
from urllib.parse import quote

from svir.core.errors import Error, UnsupportedError
from svir.core.model.request import Request
from svir.core.wire.encode.embedder import Embedder, OpenAIEmbedder
from svir.core.wire.encode.fit import fit
from svir.core.wire.encode.fit.fitting import Fitting
from svir.core.wire.encode.models.profile import Profile
from svir.core.wire.encode.models.table import profile_for, refined
from svir.core.wire.encode.outgoing import Outgoing
from svir.core.wire.encode.repairs import Repair
from svir.core.wire.encode.target import Target
from svir.core.wire.read.listings import Listing
from svir.core.wire.read.reader import Reader

__all__ = ["Api", "Outgoing", "Target", "mentions_field", "path_segment"]


class Api(ABC):
    """A wire API: the path, headers and body of each request, and the reader of each reply.

    Attributes:
        path: What stands for its URLs before any request has been made.
    """

    name: ClassVar[str]
    path: ClassVar[str]
    reader: ClassVar[type[Reader]]

    maker: ClassVar[str] = "openai"
    default_url: ClassVar[str] = "https://api.openai.com/v1"
    url_variable: ClassVar[str] = "OPENAI_BASE_URL"
    key_variables: ClassVar[tuple[str, ...]] = ("OPENAI_API_KEY",)
    header_variables: ClassVar[Mapping[str, str]] = {
        "openai-organization": "OPENAI_ORG_ID",
        "openai-project": "OPENAI_PROJECT_ID",
    }

    def encode(
        self,
        request: Request,
        target: Target,
        repairs: Collection[Repair] = (),
        *,
        whole: bool = False,
    ) -> Outgoing:
        """Fit a request, whose attachments are loaded, to its model, and write it.

        With `whole` it asks for the answer in one piece, unless `extra` says otherwise or a stop
        sequence is emulated. Only closing a stream stops the model at that sequence.
        """
        profile = self.profile(target, request.model, repairs)
        fitting = fit(request, self.name, target, profile)
        fitting.streams = not whole or bool(request.extra.get("stream") or fitting.emulation.stop)
        return self.write(fitting)

    @abstractmethod
    def write(self, fitting: Fitting) -> Outgoing:
        """Write a request that has been fitted."""

    def profile(self, target: Target, model: str = "", repairs: Collection[Repair] = ()) -> Profile:
        profile = profile_for(self.name, target.vendor, model)
        if not repairs:
            return profile
        return refined(profile, [(each.column, each.value) for each in repairs])

    def embedder(self, model: str, target: Target) -> Embedder:
        profile = self.profile(target, model)
        return OpenAIEmbedder(profile.texts_in_a_batch, profile.dimensions_field)

    def advice(self, error: Error) -> str | None:
        """Say what to change, for a 400 or a 422 whose cause this API knows."""
        return None

    def provider_at(self, path: str) -> str:
        """Name the provider of a host that is not well known."""
        return self.maker

    def base_path(self, path: str, target: Target) -> str:
        if target.is_azure and path in ("", "/openai") and not target.has_plain_paths:
            return "/openai/v1"
        return path or "/v1"

    def url(self, base: str, path: str) -> str:
        return base + path

    def headers(self, target: Target) -> dict[str, str]:
        return {}

    def key_headers(self, key: str, target: Target) -> dict[str, str]:
        return {"api-key": key} if target.is_azure else {"authorization": f"Bearer {key}"}

    def listings(self, base: str, target: Target) -> list[Listing]:
        return [Listing(f"{base}/models")]


def path_segment(model: str) -> str:
    """Escape a model's name, which may be untrusted, so that it stays in its place in the URL."""
    if not model.strip("."):
        raise UnsupportedError(f"{model[:20]!r} cannot be a model's name in a URL.", sent=False)
    return quote(model, safe="", errors="replace")


def mentions_field(error: Error, field: str) -> bool:
    return re.search(rf"(?<![\w-]){field}(?![\w-])", error.server_message or "") is not None
