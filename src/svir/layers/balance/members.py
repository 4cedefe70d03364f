"""The members of a Balance: how busy and how healthy each is, and which is next."""

import math
import random
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b

from svir.layers._helpers import clock
from svir.layers.balance.roster import Entry
from svir.layers.kit import note

_FIRST_BACKOFF_SECONDS = 1.0
_MAX_BACKOFF_SECONDS = 30.0
_MAX_RETRY_AFTER_SECONDS = 120.0
_MAX_LOAD = 1.25  # Of an even share of the streams, for a member that a key chose.


@dataclass(eq=False, slots=True)
class Member:
    entry: Entry
    streams: int = 0
    backoff: float = 0.0  # How long it was last set aside, or zero once it has answered again.
    aside_until: float = 0.0
    broke_off: bool = False  # It failed in mid-answer, so a first event proves nothing.
    epoch: int = 0  # Counts the times that it was set aside or removed.
    failures: int = 0  # Counts the failures since it last answered.
    paused_until: float = 0.0  # When the pause that its Retry-After asked for ends.
    latest_started: int = 0  # The number of the latest turn whose answer started here.
    starts: int = 0


@dataclass(frozen=True, slots=True)
class Turn:
    """One attempt on a member. Its result is ignored if the member was set aside meanwhile."""

    member: Member
    epoch: int
    number: int
    starts: int  # How many answers the member had started when the turn began.

    @property
    def is_current(self) -> bool:
        return self.epoch == self.member.epoch


class Members:
    """The state of a Balance's members in one process."""

    def __init__(self, roster: Sequence[Entry], slack: int) -> None:
        self.lock = threading.RLock()
        self._all = [Member(entry) for entry in roster]
        self._slack = slack
        self._turns = 0

    def update(self, roster: Sequence[Entry], *, by_name: bool) -> None:
        """Replace the members. With `by_name`, a new service inherits the health of its name."""
        with self.lock:
            old = {str(member.entry.name): member for member in self._all}
            members = []
            for entry in roster:
                member = old.get(str(entry.name))
                if member and member.entry.service is entry.service:
                    member.entry = entry
                    members.append(old.pop(str(entry.name)))
                elif member and by_name:  # A copy, which the old service's streams do not affect.
                    members.append(replace(member, entry=entry, streams=0))
                else:
                    members.append(Member(entry))
            for removed in old.values():
                removed.epoch += 1
            self._all = members

    def with_health(self) -> list[tuple[Member, bool]]:
        """Return each member, and whether it is set aside at present."""
        now = clock.now()
        return [(member, member.aside_until > now) for member in self._all]

    def pick(
        self, key: str | None, refused: Collection[Member], tried: Collection[Member]
    ) -> Turn | None:
        """Choose a member that has not `refused`, if possible a healthy one not yet `tried`."""
        with self.lock:
            now = clock.now()
            members = [each for each in self._all if each not in refused]
            if not members:
                return None
            members = [each for each in members if each.aside_until <= now] or _most_promising(
                members
            )
            if tried:  # A call that has failed once should not also be the probe of a member.
                members = [each for each in members if each not in tried] or members
                members = [each for each in members if not each.backoff] or members
            if key is None:
                member = _least_busy_of_two(members)
            else:
                member = _by_key(members, key, self._slack)
            member.streams += 1
            if member.backoff:  # This is a probe, and the next waits for its result.
                member.aside_until = max(member.aside_until, now + member.backoff)
            self._turns += 1
            return Turn(member, member.epoch, self._turns, member.starts)

    def has_another(self, turn: Turn) -> bool:
        """Whether some other member is healthy, or has failed just once and asked for no pause."""
        now = clock.now()
        others = (
            each for each in self._all if each is not turn.member and each.paused_until <= now
        )
        return any(each.aside_until <= now or each.failures == 1 for each in others)

    def was_overtaken(self, turn: Turn) -> bool:
        """Whether its member has started no answer since, while a later turn has elsewhere."""
        later = any(each.latest_started > turn.number for each in self._all)
        return later and turn.member.starts == turn.starts

    def release(self, turn: Turn) -> None:
        with self.lock:
            turn.member.streams -= 1

    def answered(self, turn: Turn, *, to_the_end: bool) -> None:
        with self.lock:
            member = turn.member
            if not to_the_end:
                member.starts += 1
                member.latest_started = max(member.latest_started, turn.number)
            if turn.is_current and (to_the_end or not member.broke_off):
                member.backoff = member.aside_until = member.paused_until = 0.0
                member.failures = 0

    def set_aside(
        self,
        turn: Turn,
        kind: str,
        retry_after: float | None = None,
        endpoint: str | None = None,
        *,
        broke_off: bool = False,
    ) -> None:
        with self.lock:
            if not turn.is_current:
                return
            member, now = turn.member, clock.now()
            member.backoff = min(2 * member.backoff or _FIRST_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS)
            asked = min(retry_after or 0, _MAX_RETRY_AFTER_SECONDS)
            member.aside_until, member.paused_until = now + max(member.backoff, asked), now + asked
            member.broke_off = broke_off
            member.epoch += 1
            member.failures += 1
            if all(each.aside_until > now for each in self._all):
                # The fault is common to all, so none may lag behind the first that recovers.
                for each in _most_promising(self._all, by_failures=False):
                    each.backoff = _FIRST_BACKOFF_SECONDS
                    each.aside_until = min(each.aside_until, now + each.backoff)
            seconds = round(member.aside_until - now, 3)
        endpoint = endpoint or member.entry.endpoint()
        note("skip", service=member.entry.name, endpoint=endpoint, error_kind=kind, seconds=seconds)


def _most_promising(members: list[Member], *, by_failures: bool = True) -> list[Member]:
    """Narrow a list to those that asked for no pause, and then to those that failed only once."""
    now = clock.now()
    members = [each for each in members if each.paused_until <= now] or members
    return [each for each in members if by_failures and each.failures == 1] or members


def _least_busy_of_two(members: list[Member]) -> Member:
    return min(random.sample(members, min(2, len(members))), key=lambda each: each.streams)


def _by_key(members: list[Member], key: str, slack: int) -> Member:
    """Rendezvous hashing with bounded loads. A member that leaves moves only its own keys."""

    def weight(member: Member) -> bytes:
        return blake2b(f"{member.entry.name} {key!a}".encode(), digest_size=8).digest()

    limit = math.ceil(_MAX_LOAD * (sum(each.streams for each in members) + 1) / len(members))
    return max((each for each in members if each.streams < limit + slack), key=weight)
