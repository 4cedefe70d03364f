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
        sent_at: When each of those reached its service, by the event loop's clock.
        id: The call's id: unique, URL-safe and at most 40 characters. `error.call_id` is the same.
        streamed: False if the caller takes the answer whole, as with `complete`, `parse`, `embed`
            or a gateway call without `stream`.
    """

    endpoint: str | None = None
    provider: str | None = None
    attempts: int = 0
    sent: int = 0
    sent_at: tuple[float, ...] = field(default=(), repr=False)
    id: str = ""
    streamed: bool = True
