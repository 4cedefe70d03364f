"""A call, and the place in it that the running code has reached.

A client marks the caller's request with its call, and requests that derive from it keep the mark.
So a client that receives a marked request joins that call, and any other request begins a new one.
"""

import asyncio
import os
import weakref
from collections.abc import Callable
from contextvars import ContextVar

from svir.core.call.attempt_record import AttemptRecord
from svir.core.model.request import Request
from svir.core.notes import Broadcasts
from svir.core.outcome import Charge
from svir.core.route import Route
from svir.core.runtime.holds import Hold
from svir.core.stream.channel import Channel

Attempts = tuple[AttemptRecord, ...]

current_scope: "ContextVar[Scope | None]" = ContextVar("svir.scope", default=None)


def current_route() -> Route | None:
    """The `Route` of the call that this layer is serving, or None outside a client's call."""
    call = current_call()
    return call.route if call else None


def current_call() -> "Call | None":
    scope = current_scope.get()
    return scope.call if scope else None


def current_attempt() -> AttemptRecord | None:
    """The attempt that the running service is making."""
    scope = current_scope.get()
    return scope.service_attempt if scope else None


class Scope:
    """The part of a call that is inside one layer, or inside the service at the chain's end.

    Attributes:
        attempts: Those that were made inside it.
        is_past_the_layers: A call that begins here is made on this call's behalf, and is charged
            to it. One that a layer begins is a side call, and is not.
        service_attempt: The attempt of the service that this scope surrounds.
        on_attempt_end: Given all the attempts whenever one of them ends.
    """

    __slots__ = (
        "attempts", "call", "is_outermost", "is_past_the_layers", "on_attempt_end", "parent",
        "service_attempt",
    )  # fmt: skip

    def __init__(self, call: "Call | None", parent: "Scope | None") -> None:
        self.call, self.parent = call, parent
        self.attempts: Attempts = ()
        self.is_outermost = self.is_past_the_layers = False
        self.service_attempt: AttemptRecord | None = None
        self.on_attempt_end: Callable[[Attempts], object] | None = None

    @classmethod
    def open_for(cls, request: Request) -> "Scope":
        """Return a new scope within the current one."""
        parent, call = current_scope.get(), Call.of(request)
        if call is None:
            return cls(parent.call if parent else None, parent)
        if parent is None or parent.call is not call:  # A layer gave the request to a worker task.
            parent = call.latest_scope
        scope = call.latest_scope = cls(call, parent)
        return scope

    def stay_in_service(self) -> None:
        """For a scope that a layer or a service opens itself, and so is no step along the chain."""
        if self.parent is not None:
            self.is_past_the_layers = self.parent.is_past_the_layers
            self.service_attempt = self.parent.service_attempt

    def add(self, attempt: AttemptRecord) -> None:
        scope: Scope | None = self
        added = (attempt,)  # The scopes that had no attempts all share this tuple.
        while scope is not None:
            scope.attempts += added
            if scope.is_outermost and scope.call is not None:
                scope.call.attempts = scope.attempts
                scope.call.update_route()
            scope = scope.parent

    def attempt_changed(self, *, has_ended: bool = False) -> None:
        scope: Scope | None = self
        while scope is not None:
            if scope.is_outermost and scope.call is not None:
                scope.call.update_route()
            if has_ended and scope.on_attempt_end is not None:
                scope.on_attempt_end(scope.attempts)
            scope = scope.parent


def charges_of(attempts: Attempts) -> tuple[Charge, ...]:
    return tuple([charge for each in attempts if (charge := each.charge()) is not None])


class Call:
    """One call, however many clients it passes through.

    Attributes:
        model: The model as the caller named it.
        latest_scope: The scope that was opened last, or None unless the call is running.
        broadcasts: The notes that all of its listeners are to hear.
    """

    def __init__(self, model: str, *, streamed: bool) -> None:
        self.model = model
        self.route = Route(id=new_call_id(), streamed=streamed)
        self.attempts: Attempts = ()
        self.has_begun = False
        self.latest_scope: Scope | None = None
        self.broadcasts = Broadcasts()
        self._loop = asyncio.get_running_loop()
        self._has_ended = False
        self._answer: Channel | None = None
        self._holds: list[Hold] = []

    @staticmethod
    def of(request: Request) -> "Call | None":
        """The call that a request belongs to, unless that has ended or is on another loop."""
        call = marked_with(request)
        if call is not None and call.is_running and call._loop is asyncio.get_running_loop():
            return call
        return None

    @property
    def is_running(self) -> bool:
        return not self._has_ended and (self._answer is None or self._answer.outcome is None)

    def mark(self, request: Request) -> Request:
        return request._with_checked(_call=_Mark(self))

    def begin(self, charged_to: Scope | None) -> Scope:
        """Return the call's outermost scope."""
        self.has_begun = True
        scope = self.latest_scope = Scope(self, charged_to)
        scope.is_outermost = True
        return scope

    def charges(self) -> tuple[Charge, ...]:
        return charges_of(self.attempts)

    def update_route(self) -> None:
        route, sent_at = self.route, []
        route.attempts = 0
        for attempt in self.attempts:
            if not attempt.was_passed_on:
                sent_at.append(attempt.began)
                if attempt.call_id == route.id:
                    route.attempts += 1
                    route.endpoint, route.provider = attempt.endpoint, attempt.provider
        route.sent, route.sent_at = len(sent_at), tuple(sent_at)

    def receive(self, channel: Channel) -> None:
        """Take note of a stream that is being returned to one of the call's layers."""
        if channel.call_id != self.route.id:
            channel.belong_to(self.route.id, self.charges)
        if (hold := channel.take_hold()) is not None:
            self.close_at_end(hold)

    def close_at_end(self, hold: Hold | None) -> None:
        """Remember a stream or an attempt that a layer has been given, in case it forgets it."""
        if hold is not None and self.is_running:
            self._holds.append(hold)

    def answer(self, channel: Channel) -> None:
        """End the call when this stream, which the caller gets, has ended."""
        self._answer = channel
        channel.release_hold()
        channel.after_cleanup(self._end)

    async def fail(self) -> None:
        """End the call with an error, and wait for the streams that this closes."""
        if forgotten := self._end(asyncio.current_task()):
            await asyncio.sleep(0)
            for hold in forgotten:
                await hold.wait_if_closed()

    def _end(self, own_task: asyncio.Task[object] | None = None) -> list[Hold]:
        forgotten = [hold for hold in self._holds if hold.is_open]
        self._has_ended, self._answer, self.latest_scope, self._holds = True, None, None, []
        for hold in forgotten:
            # A turn of the loop later, so that a task that a layer has just made can take it.
            self._loop.call_soon(hold.close_unless_held, own_task)
        return forgotten


def new_call_id() -> str:
    return f"call_{os.urandom(12).hex()}"


def marked_with(request: Request) -> Call | None:
    # A layer may pass anything to `inner`, and the service is the one to complain of that.
    mark = getattr(request, "_call", None)
    return mark() if type(mark) is _Mark else None


class _Mark(weakref.ref["Call"]):
    """All marks look alike, so that a cache may make its key of all of a request's fields."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "<a call>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Mark)

    def __hash__(self) -> int:
        return 0
