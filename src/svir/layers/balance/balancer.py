"""One service made of several that can each answer the same requests."""

import weakref
from collections.abc import Callable, Iterable
from functools import partial

from svir import ConfigError, Error, EventStream, Outcome, Request, Route, Service, current_route
from svir.layers._helpers import PerProcess
from svir.layers._helpers.causes import cause_of, is_refusal
from svir.layers._helpers.settings import as_client, check_functions
from svir.layers.balance.members import Members, Turn
from svir.layers.kit import call_with_end, note, server_failed

# The members that a call has tried without getting a first event. Each may have a function that
# sets it aside, which runs only if another member then takes the same request.
_Tried = dict[int, Callable[[], None] | None]


class Balance:
    """A service that picks two of `services` at random, and calls the one with fewer open streams.

    When a member refuses (401, 404, 429, no credit, an open circuit), the next is tried at once.
    The first is set aside only if another takes the request. A member that fails is set aside, and
    the repeat is left to Retry, as in `Client(Balance(…), [Retry()])`.

    Args:
        key: Calls with the same `key(request)`, compared as text, go to the same member in every
            process, unless it is unhealthy or overloaded. None means any member.
    """

    def __init__(
        self, services: Iterable[Service], *, key: Callable[[Request], object] | None = None
    ) -> None:
        listed = list(services) if isinstance(services, Iterable) else []
        if not listed:
            raise ConfigError("Balance needs a list of at least one service.")
        check_functions(key=key)
        self._services = [as_client(service, "Balance") for service in listed]
        self._key = key
        self._members = PerProcess(partial(Members, len(listed)))
        self._tried: weakref.WeakKeyDictionary[Route, _Tried] = weakref.WeakKeyDictionary()

    async def call(self, request: Request) -> EventStream:
        members, route = self._members.get(), current_route()
        tried = self._tried.setdefault(route, {}) if route else {}
        key = self._key(request) if self._key else None
        refusals: dict[int, Error] = {}
        while len(refusals) < len(self._services):
            turn = members.pick(None if key is None else str(key), refusals, tried)
            try:
                return await self._try(members, turn, request, tried)
            except Error as error:
                error.sent = error.sent or any(each.sent for each in refusals.values())
                if error.started or not _should_try_next_member(error):
                    if server_failed(error) and members.has_another(turn):
                        error.retry_after = (
                            None  # The next attempt goes elsewhere, so need not wait.
                        )
                    raise
                refusals[turn.member.index] = error
                note("refused", service=turn.member.index, **cause_of(error))
        best = min(refusals.values(), key=_rank)
        best.sent = any(each.sent for each in refusals.values())
        raise best

    async def _try(
        self, members: Members, turn: Turn, request: Request, tried: _Tried
    ) -> EventStream:
        def ended(outcome: Outcome) -> None:
            members.release(turn)
            error = outcome.error if isinstance(outcome.error, Error) else None
            if error and server_failed(error):
                members.set_aside(
                    turn, error.kind.value, error.retry_after, broke_off=error.started
                )
            elif outcome.completion is not None:
                members.answered(turn, to_the_end=True)
            elif index in tried and error and _is_lasting_refusal(error):
                tried[index] = partial(members.set_aside, turn, error.kind.value, error.retry_after)
            elif index in tried and outcome.abandoned:  # It stalled, under a Timeout outside.
                tried[index] = partial(members.set_aside, turn, "timeout", None)
                if members.was_overtaken(turn):  # It lost a Hedge's race.
                    members.set_aside(turn, "timeout", None)

        index = turn.member.index
        tried[index] = None
        stream = await call_with_end(self._services[index], request, ended)
        members.answered(turn, to_the_end=False)
        tried.pop(index, None)
        for set_aside in filter(None, tried.values()):
            set_aside()
        return stream

    def __repr__(self) -> str:
        return f"Balance({len(self._services)} services)"


def _should_try_next_member(error: Error) -> bool:
    """A failure that Retry would not repeat, such as a proxy's web page, counts as a refusal."""
    return is_refusal(error) or (server_failed(error) and not error.retryable)


def _is_lasting_refusal(error: Error) -> bool:
    """Whether a refusal is likely to last. A full queue may have room a moment later."""
    return is_refusal(error) and getattr(error, "reason", None) != "queue_full"


def _rank(error: Error) -> tuple[bool, float, bool]:
    """Order refusals for the caller: the one that ends soonest first, then one from a server."""
    return not (error.retryable or error.retry_after), error.retry_after or 0, error.status is None
