"""The members of a Balance: how busy and how healthy each is, and which is next."""

import math
import random
import threading
from collections.abc import Collection
from dataclasses import dataclass
from hashlib import blake2b

from svir.layers._helpers import clock
from svir.layers.kit import note

_FIRST_REST_SECONDS = 1.0
_MAX_REST_SECONDS = 30.0
_MAX_RETRY_AFTER_SECONDS = 120.0
_MAX_LOAD = 1.25  # Of an even share of the streams, for a member that a key chose.


@dataclass(eq=False, slots=True)
class Member:
    index: int
    streams: int = 0
    rest: float = 0.0  # How long it was last set aside, or zero once it has answered again.
    aside_until: float = 0.0
    broke_off: bool = False  # It failed in mid-answer, so a first event proves nothing.
    epoch: int = 0  # Counts the times that it was set aside.


@dataclass(frozen=True, slots=True)
class Turn:
    """One attempt on a member. It says nothing of a member that has been set aside since."""

    member: Member
    epoch: int

    @property
    def is_current(self) -> bool:
        return self.epoch == self.member.epoch


class Members:
    def __init__(self, count: int) -> None:
        self._all = [Member(index) for index in range(count)]
        self._lock = threading.RLock()

    def pick(self, key: str | None, refused: Collection[int], tried: Collection[int]) -> Turn:
        """One that has not `refused`, and if possible one that is healthy and not yet `tried`."""
        with self._lock:
            now = clock.now()
            members = [each for each in self._all if each.index not in refused]
            members = [each for each in members if each.aside_until <= now] or members
            if tried:  # A call that has had bad luck is not the one to test a doubtful member.
                members = [each for each in members if each.index not in tried] or members
                members = [each for each in members if not each.rest] or members
            member = _least_busy_of_two(members) if key is None else _by_key(members, key)
            member.streams += 1
            if member.rest:  # This is a probe, and the next waits for its result.
                member.aside_until = max(member.aside_until, now + member.rest)
            return Turn(member, member.epoch)

    def has_healthy(self, besides: Collection[int]) -> bool:
        now = clock.now()
        return any(each.aside_until <= now and each.index not in besides for each in self._all)

    def release(self, turn: Turn) -> None:
        with self._lock:
            turn.member.streams -= 1

    def answered(self, turn: Turn, *, to_the_end: bool) -> None:
        with self._lock:
            if turn.is_current and (to_the_end or not turn.member.broke_off):
                turn.member.rest = turn.member.aside_until = 0.0

    def set_aside(
        self, turn: Turn, kind: str, retry_after: float | None, *, broke_off: bool = False
    ) -> None:
        with self._lock:
            if not turn.is_current:
                return
            member, now = turn.member, clock.now()
            member.rest = min(2 * member.rest or _FIRST_REST_SECONDS, _MAX_REST_SECONDS)
            seconds = max(member.rest, min(retry_after or 0, _MAX_RETRY_AFTER_SECONDS))
            member.aside_until, member.broke_off = now + seconds, broke_off
            member.epoch += 1
            if not self.has_healthy(()):
                # The fault is common to all, so none may lag behind the first that recovers.
                seconds = _FIRST_REST_SECONDS
                for each in self._all:
                    each.rest, each.aside_until = seconds, min(each.aside_until, now + seconds)
        note("skip", service=member.index, error_kind=kind, seconds=seconds)


def _least_busy_of_two(members: list[Member]) -> Member:
    return min(random.sample(members, min(2, len(members))), key=lambda each: each.streams)


def _by_key(members: list[Member], key: str) -> Member:
    """Rendezvous hashing with bounded loads. A member that leaves moves only its own keys."""

    def weight(member: Member) -> bytes:
        return blake2b(f"{member.index} {key!a}".encode(), digest_size=8).digest()

    limit = math.ceil(_MAX_LOAD * (sum(each.streams for each in members) + 1) / len(members))
    return max((each for each in members if each.streams < limit), key=weight)
