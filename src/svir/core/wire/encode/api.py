"""The seam between the transport and a wire API. A new API is one subclass of `Api`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar
from urllib.parse import quote

from svir.core.errors import Error, UnsupportedError
from svir.core.model.parts import is_signed
from svir.core.model.request import Request
from svir.core.model.values import Json
from svir.core.notes import note
from svir.core.wire.common.fields import names_for_a_note
from svir.core.wire.encode.embedder import Embedder, OpenAIEmbedder
from svir.core.wire.encode.vendors import Rules, rules_for
from svir.core.wire.read.listings import Listing
from svir.core.wire.read.reader import Reader

SIGNATURES = "signatures"
"""What `Api.refused` names when the server cannot verify the signed data in a history."""

_UNVERIFIED = re.compile(
    r"invalid_encrypted_content|encrypted content.{0,80}could not be (verified|decrypted)"
    r"|bound to a different conversation|invalid `?signature`? in `?thinking"
    r"|(corrupted|invalid) thought.signature|thought.signature is not valid"
    r"|(doesn't|does not) support.{0,60}\b(reasoning ?content|signature)",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """Whom a request is for.

    Attributes:
        provider: The name on the opaque data that may be sent there.
        host: The well-known provider that the URL belongs to, if any. Its rules apply.
        has_plain_paths: It is one of Azure's URLs that have no `/openai/v1`.
    """

    provider: str
    host: str | None
    has_plain_paths: bool = False

    @property
    def is_azure(self) -> bool:
        return (self.host or "").startswith("azure.")

    @property
    def is_vertex(self) -> bool:
        return "gcp.vertex_ai" in (self.host, self.provider)

    @property
    def rules(self) -> Rules:
        return rules_for(self.host, self.provider)


@dataclass(slots=True)
class Outgoing:
    """A request in a wire API's terms, and the names of what had to be left out of it."""

    body: Json
    path: str
    headers: Mapping[str, str]
    dropped: tuple[str, ...]

    def note_what_was_dropped(self) -> None:
        if self.dropped:
            note("dropped", what=names_for_a_note(self.dropped))


class Api(ABC):
    """It builds the path, headers and body of each request, and its reader names the framing.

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

    @abstractmethod
    def encode(self, request: Request, target: Target, avoid: frozenset[str]) -> Outgoing:
        """For a request whose attachments are loaded, less what `refused` named."""

    def refused(
        self, error: Error, request: Request, target: Target, avoid: frozenset[str]
    ) -> frozenset[str]:
        """Which of the things that svir chose by itself a 400 or a 422 objects to."""
        unverified = _UNVERIFIED.search(f"{error.code} {error.server_message}")
        parts = (part for message in request.messages for part in message.parts)
        signed = unverified and any(is_signed(getattr(part, "opaque", None)) for part in parts)
        return frozenset([SIGNATURES] if signed else [])

    def embedder(self, model: str, target: Target) -> Embedder:
        return OpenAIEmbedder(target.rules.texts_in_a_batch, target.rules.dimensions_field)

    def is_lasting(self, refused: str) -> bool:
        """Whether a refusal is about the model, and so is worth remembering."""
        return refused != SIGNATURES

    def advice(self, error: Error) -> str | None:
        """What to change, for a 400 or a 422 whose cause this API knows."""
        return None

    def provider_at(self, path: str) -> str:
        """For a host that is not well known."""
        return self.maker

    def base_path(self, path: str, target: Target) -> str:
        if target.is_azure and path in ("", "/openai") and not target.has_plain_paths:
            return "/openai/v1"
        return path or "/v1"

    def headers(self, target: Target) -> dict[str, str]:
        return {}

    def key_headers(self, key: str, target: Target) -> dict[str, str]:
        return {"api-key": key} if target.is_azure else {"authorization": f"Bearer {key}"}

    def listings(self, base: str, target: Target) -> list[Listing]:
        return [Listing(f"{base}/models")]


def path_segment(model: str) -> str:
    """A model's name may be a stranger's, and must not leave its place in the URL."""
    if not model.strip("."):
        raise UnsupportedError(f"{model[:20]!r} cannot be a model's name in a URL.", sent=False)
    return quote(model, safe="", errors="replace")


def mentions_field(error: Error, field: str) -> bool:
    return re.search(rf"(?<![\w-]){field}(?![\w-])", error.server_message or "") is not None
