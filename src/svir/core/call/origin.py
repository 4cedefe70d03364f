"""Whoever makes a call from outside all its layers, and needs a part in its record: the gateway."""

from contextvars import Context, ContextVar, copy_context

from svir.core.notes import is_heard, note
from svir.core.route import Route

current_origin: "ContextVar[Origin | None]" = ContextVar("svir.origin", default=None)


class Origin:
    """Its notes wait until the call is inside the layers that listen, such as Logging."""

    __slots__ = ("_context", "_waiting", "route")

    def __init__(self) -> None:
        self.route: Route | None = None
        self._context: Context | None = None
        self._waiting: list[tuple[str, dict[str, object]]] = []

    def note(self, event: str, /, **fields: object) -> None:
        if self._context is None:
            self._waiting.append((event, fields))
        else:
            self._context.run(note, event, **fields)

    def reached(self, route: Route) -> None:
        """An attempt has passed a client's layers. It may be a layer's side call."""
        self.route = self.route if self.route and self.route.attempts > route.attempts else route
        if self._context is None and is_heard():
            self._context = copy_context()
            self._context.run(current_origin.set, None)  # Or each would keep the other in memory.
            while self._waiting:
                event, fields = self._waiting.pop(0)
                note(event, **fields)
