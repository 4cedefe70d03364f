"""Anthropic's Messages API."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NoReturn

from svir.core.errors import ConfigError, UnsupportedError
from svir.core.model.values import Json, expect_positive
from svir.core.wire.apis.messages.decode_reply import MessagesReader
from svir.core.wire.apis.messages.encode_request import MessagesEncoder
from svir.core.wire.encode.api import Api, Outgoing, Target, path_segment
from svir.core.wire.encode.fit.fitting import Fitting, number_in
from svir.core.wire.read.listings import Listing

_OF_A_PROJECT = re.compile(r"(.*?)(/projects/[^/]+/locations/[^/]+)")
_VERSION_HEADER = "anthropic-version"


@dataclass(frozen=True, kw_only=True)
class Messages(Api):
    name = MessagesEncoder.api
    path = "/messages"
    reader = MessagesReader

    maker = "anthropic"
    default_url = "https://api.anthropic.com/v1"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    header_variables: ClassVar[Mapping[str, str]] = {}

    default_max_tokens: int = 8192

    def __post_init__(self) -> None:
        expect_positive(self.default_max_tokens, "default_max_tokens")

    def write(self, fitting: Fitting) -> Outgoing:
        request, target, encoder = fitting.request, fitting.target, MessagesEncoder(fitting)
        chosen: Json = {"max_tokens": request.max_tokens or self._default_limit(fitting)}
        version = _version_for(fitting)
        if not target.is_vertex:
            is_given = target.has_own_version or _VERSION_HEADER in request.headers
            if version != fitting.profile.anthropic_version and not is_given:
                encoder.headers[_VERSION_HEADER] = version
            return encoder.outgoing(self.path, chosen)
        method = "streamRawPredict" if fitting.streams else "rawPredict"
        path = f"/models/{path_segment(request.model)}:{method}"
        outgoing = encoder.outgoing(path, chosen | {"anthropic_version": version})
        outgoing.body.pop("model", None)
        return outgoing

    def _default_limit(self, fitting: Fitting) -> int:
        """The limit covers the thinking too, and must be above its budget."""
        thinking = fitting.request.extra.get("thinking") or fitting.thinking
        budget = int(number_in(thinking, "budget_tokens") or 0)
        limit = self.default_max_tokens + (budget if budget >= self.default_max_tokens else 0)
        return min(limit, fitting.profile.most_tokens or limit)

    def listings(self, base: str, target: Target) -> list[Listing]:
        if target.is_vertex:
            raise UnsupportedError("Vertex has no list of Anthropic's models.", sent=False)
        return super().listings(base, target)

    def embedder(self, model: str, target: Target) -> NoReturn:
        raise UnsupportedError("The Messages API has no embeddings.", sent=False)

    def base_path(self, path: str, target: Target) -> str:
        if target.is_vertex:
            if not (project := _OF_A_PROJECT.match(path)):
                raise ConfigError(
                    "For Claude on Vertex, the URL's path is /v1/projects/ID/locations/REGION."
                )
            return f"{project[1] or '/v1'}{project[2]}/publishers/anthropic"
        if target.host == "aws.bedrock" and not path:
            return "/anthropic/v1"
        return path if path.endswith("/v1") else f"{path}/v1"

    def headers(self, target: Target) -> dict[str, str]:
        return {} if target.is_vertex else {_VERSION_HEADER: self.profile(target).anthropic_version}

    def key_headers(self, key: str, target: Target) -> dict[str, str]:
        bearer = {"authorization": f"Bearer {key}"}
        return bearer if self.profile(target).takes_one_key_header else bearer | {"x-api-key": key}


def _version_for(fitting: Fitting) -> str:
    """The newer version of the API has no sampling settings, even for models that take them."""
    request, profile = fitting.request, fitting.profile
    settings = request.temperature, request.top_p, fitting.top_k, fitting.fields.get("top_k")
    samples = any(setting is not None for setting in settings)
    return profile.anthropic_version_for_sampling if samples else profile.anthropic_version
