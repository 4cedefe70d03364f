"""One service made of several that can each answer the same requests."""

import weakref
from collections.abc import Callable, Mapping
from functools import partial

from svir import ConfigError, Error, EventStream, Model, Outcome, Request, Route, current_route
from svir.layers._helpers import PerProcess
from svir.layers._helpers.causes import cause_of, is_refusal
from svir.layers._helpers.settings import check_functions, whole_number
from svir.layers.balance.listing import first_listing
from svir.layers.balance.members import Member, Members, Turn
from svir.layers.balance.prompt_prefix import PromptPrefix
from svir.layers.balance.roster import Services, make_roster
from svir.layers.kit import call_with_end, note, server_failed

# The members that a call has tried without getting a first event. Each may have a function that
# sets it aside, which runs only if another member then takes the same request.
_Tried = dict[Member, Callable[[], None] | None]

_SLACK_FOR_PREFIXES = 3


class Balance:
    """A service that picks two of `services` at random, and calls the one with fewer open streams.

    When a member refuses (401, 404, 429, no credit, an open circuit), the next is tried at once.
    The first is set aside only if another takes the request. A member that fails is set aside, and
    the repeat is left to Retry, as in `Client(Balance(…), [Retry()])`.

    Args:
        services: A list, or a mapping from a name to a service. A list's members are named by
            their position.
        key: Calls with the same `key(request)`, compared as text, go to the member of the same
            name in every process, unless it is unhealthy or overloaded. None means any member.
            `PromptPrefix()` is a key that needs no conversation id.
        slack: A member is overloaded once it has this many streams above 1.25 times its share.
            The default is 3 with `PromptPrefix`, and 0 with any other key.
    """

    def __init__(
        self,
        services: Services,
        *,
        key: Callable[[Request], object] | None = None,
        slack: int | None = None,
    ) -> None:
        self._roster = make_roster(services)
        check_functions(key=key)
        _refuse_the_class(key)
        if slack is None:
            slack = _SLACK_FOR_PREFIXES if isinstance(key, PromptPrefix) else 0
        self._key = key
        self._slack = whole_number(slack, "slack", zero=True)
        self._members = PerProcess(lambda: Members(self._roster, self._slack))
        self._tried: weakref.WeakKeyDictionary[Route, _Tried] = weakref.WeakKeyDictionary()

    def update(self, services: Services) -> None:
        """Replace the members. Open streams finish where they are, and nothing is closed.

        A member that stays keeps its health and its keys. In a mapping it stays if its name does,
        and in a list if it is the same object. A bad argument raises `ConfigError` and changes
        nothing.
        """
        members = self._members.get()
        with members.lock:
            self._roster = make_roster(services, self._roster)
            members.update(self._roster, by_name=isinstance(services, Mapping))

    async def call(self, request: Request) -> EventStream:
        members, route = self._members.get(), current_route()
        tried = self._tried.setdefault(route, {}) if route else {}
        key = self._key(request) if self._key else None
        refusals: dict[Member, Error] = {}
        while turn := members.pick(None if key is None else str(key), refusals, tried):
            try:
                return await self._try(members, turn, request, tried)
            except Error as error:
                if error.started or not _should_try_next_member(error):
                    if server_failed(error) and members.has_another(turn):
                        error.retry_after = None  # The next attempt goes to another member.
                    raise
                refusals[turn.member] = error
                note("refused", service=turn.member.entry.name, **cause_of(error))
        raise min(refusals.values(), key=_rank)

    async def models(self, *, headers: Mapping[str, str] | None = None) -> list[Model]:
        """List the models of the first member that answers. Any that are aside are asked last."""
        members = sorted(self._members.get().with_health(), key=lambda pair: pair[1])
        return await first_listing((member.entry.client for member, _ in members), headers)

    def snapshot(self) -> dict[str, object]:
        """Return `members`, each with its `name`, open `streams`, `aside` and client's `stack`."""
        return {
            "members": [
                {
                    "name": member.entry.name,
                    "streams": member.streams,
                    "aside": is_aside,
                    "stack": member.entry.client.snapshot(),
                }
                for member, is_aside in self._members.get().with_health()
            ]
        }

    async def _try(
        self, members: Members, turn: Turn, request: Request, tried: _Tried
    ) -> EventStream:
        member, set_aside = turn.member, partial(members.set_aside, turn)

        def ended(outcome: Outcome) -> None:
            members.release(turn)
            error = outcome.error if isinstance(outcome.error, Error) else None
            if error and server_failed(error):
                set_aside(
                    error.kind.value, error.retry_after, error.endpoint, broke_off=error.started
                )
            elif outcome.completion is not None:
                members.answered(turn, to_the_end=True)
            elif member in tried and error and _is_lasting_refusal(error):
                tried[member] = partial(
                    set_aside, error.kind.value, error.retry_after, error.endpoint
                )
            elif member in tried and outcome.abandoned:  # It stalled, under a Timeout outside.
                tried[member] = partial(set_aside, "timeout")
                if members.was_overtaken(turn):  # It lost a Hedge's race.
                    set_aside("timeout")

        tried[member] = None
        stream = await call_with_end(member.entry.client, request, ended)
        members.answered(turn, to_the_end=False)
        tried.pop(member, None)
        for deferred in filter(None, tried.values()):
            deferred()
        return stream

    def __repr__(self) -> str:
        return f"Balance({len(self._roster)} services)"


def _refuse_the_class(key: object) -> None:
    if key is PromptPrefix:
        raise ConfigError("key takes an instance: write `key=PromptPrefix()`.")


def _should_try_next_member(error: Error) -> bool:
    """A failure that Retry would not repeat, such as a proxy's web page, counts as a refusal."""
    return is_refusal(error) or (server_failed(error) and not error.retryable)


def _is_lasting_refusal(error: Error) -> bool:
    """Whether a refusal is likely to last. A full queue may have room a moment later."""
    return is_refusal(error) and getattr(error, "reason", None) != "queue_full"


def _rank(error: Error) -> tuple[bool, float, bool]:
    """Order refusals for the caller: the one that ends soonest first, then one from a server."""
    return not (error.retryable or error.retry_after), error.retry_after or 0, error.status is None
