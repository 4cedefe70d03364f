"""The server that a request is for."""

from dataclasses import dataclass

# Any server that speaks these makers' APIs has their names by default, which says nothing of it.
_MAKERS = ("openai", "anthropic")


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """The server that a request is for.

    Attributes:
        provider: The name on the opaque data that may be sent there.
        host: The well-known provider that the URL belongs to, if any.
        has_plain_paths: The URL is one of Azure's that have no `/openai/v1`.
        reads_reply: svir reads the reply, so it can emulate `stop` and map tools' names back.
        betas: The `anthropic-beta` header that the client was given.
        has_own_version: The client was given an `anthropic-version` header.
    """

    provider: str
    host: str | None
    has_plain_paths: bool = False
    reads_reply: bool = False
    betas: str = ""
    has_own_version: bool = False

    @property
    def vendor(self) -> str:
        """The name under which the table of models knows this server, or "" if it has none."""
        return self.host or ("" if self.provider in _MAKERS else self.provider)

    @property
    def is_azure(self) -> bool:
        return (self.host or "").startswith("azure.")

    @property
    def is_vertex(self) -> bool:
        return "gcp.vertex_ai" in (self.host, self.provider)
