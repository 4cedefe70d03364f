"""A URL as people paste it, made into the base of a wire API."""

import ipaddress
import re
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from svir.core.errors import ConfigError
from svir.core.runtime.settings import trim
from svir.core.wire.encode.api import Api, Target

# Domains, with the names that the OpenTelemetry conventions give their providers.
_WELL_KNOWN = {
    r"api\.openai\.com": "openai",
    r"api\.anthropic\.com": "anthropic",
    r"(openai|cognitiveservices)\.azure\.(com|us|cn)": "azure.ai.openai",
    r"api\.cognitive\.microsoft\.com": "azure.ai.openai",
    r"ai\.azure\.com": "azure.ai.inference",
    r"bedrock[\w-]*\.[\w-]+\.(amazonaws\.com|api\.aws)": "aws.bedrock",
    r"aws-external-anthropic\.[\w-]+\.(amazonaws\.com|api\.aws)": "aws.anthropic",
    r"generativelanguage\.googleapis\.com": "gcp.gemini",
    r"([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com": "gcp.vertex_ai",
    r"cohere\.(ai|com)": "cohere",
    r"deepseek\.com": "deepseek",
    r"groq\.com": "groq",
    r"mistral\.ai": "mistral_ai",
    r"moonshot\.(ai|cn)": "moonshot_ai",
    r"openrouter\.ai": "openrouter",
    r"perplexity\.ai": "perplexity",
    r"x\.ai": "x_ai",
}
_PROVIDERS: dict[str | None, str] = {"aws.anthropic": "anthropic"}  # Anthropic itself runs it.
_PASTED_PATH = re.compile(r"/(chat/completions|messages|responses)$")
_DATED = re.compile(r"(^|&)api-version=\d{4}-")
_SECRET_PARAMETER = re.compile(r"key|token|secret|password|^sig(nature)?$|^code$", re.IGNORECASE)
_URL_CHARACTERS = "!$%&'()*+,/:;=?@[]~"


@dataclass(frozen=True, slots=True, kw_only=True)
class Endpoint:
    scheme: str
    host: str
    port: int | None
    base: str
    target: Target
    query: str = field(repr=False)
    basic_auth: str | None = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    @classmethod
    def parse(cls, url: str, api: Api, provider: str | None, headers: Mapping[str, str]) -> Self:
        # No message quotes the URL, which may hold a password or be a key in the wrong place.
        url = trim(url) if isinstance(url, str) else ""
        try:
            parts = urlsplit(url)
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            raise ConfigError("The URL's host or port is malformed.") from None
        if parts.scheme not in ("http", "https") or not host:
            raise ConfigError("The URL must begin with http:// or https:// and name a host.")
        if not url.isprintable() or " " in url or not re.fullmatch(r"[\w.:%-]+", host):
            raise ConfigError("The URL holds a space, a line break or a stray character.")

        well_known = _well_known(host)
        dated = parts.path.startswith("/openai") and bool(_DATED.search(parts.query))
        target = Target(
            provider=provider
            or _PROVIDERS.get(well_known, well_known)
            or api.provider_at(parts.path),
            host=well_known,
            reads_reply=True,
            betas=headers.get("anthropic-beta", ""),
            has_own_version="anthropic-version" in headers,
            has_plain_paths=dated or host.endswith(".models.ai.azure.com"),
        )
        path = _PASTED_PATH.sub("", parts.path.rstrip("/")).rstrip("/")
        if not path and parts.path.strip("/"):  # The whole URL was pasted, and it has no prefix.
            base_path = ""
        else:
            base_path = quote(api.base_path(path, target), _URL_CHARACTERS)
        authority = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        login = b64encode(f"{user}:{password}".encode()).decode() if user or password else None
        in_query = [
            value for name, value in parse_qsl(parts.query) if _SECRET_PARAMETER.search(name)
        ]
        return cls(
            scheme=parts.scheme,
            host=host,
            port=port,
            base=f"{parts.scheme}://{authority}{base_path}",
            target=target,
            query=quote(parts.query, _URL_CHARACTERS),
            basic_auth=login and f"Basic {login}",
            secrets=tuple(filter(None, (password or user, *in_query))),
        )

    def with_query(self, url: str, query: str = "") -> str:
        query = "&".join(filter(None, (self.query, query if query != self.query else "")))
        return f"{url}?{query}" if query else url

    @property
    def is_loopback(self) -> bool:
        try:
            address = ipaddress.ip_address(self.host)
        except ValueError:
            return self.host.removesuffix(".") == "localhost"
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _well_known(host: str) -> str | None:
    for domain, name in _WELL_KNOWN.items():
        if re.search(rf"(^|\.)({domain})\.?$", host):
            return name
    return None
