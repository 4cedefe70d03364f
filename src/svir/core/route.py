"""Where the call in progress is going, for layers that must say so when no response came."""

from dataclasses import dataclass, field


@dataclass(eq=False, kw_only=True)
class Route:
    """A view of one call, across all the clients that it passes through. Layers only read it.

    Attributes:
        endpoint: The URL of the latest attempt, or the client's own before there is one.
        provider: The provider behind that URL.
        attempts: How often the call's request has passed all the layers and reached a service.
        sent: The same, plus the requests that a layer built afresh and passed to its inner
            service. While this has not grown, nothing has been sent.
    """

    endpoint: str | None = None
    provider: str | None = None
    attempts: int = 0
    sent: int = 0
    _sent_at: tuple[float, ...] = field(default=(), init=False, repr=False)
