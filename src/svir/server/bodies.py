"""Request bodies, within a limit for each and a total for all."""

import asyncio
from collections import Counter
from collections.abc import Callable, Hashable
from typing import TypeVar
from weakref import WeakValueDictionary

from svir.core.runtime.clock import timeout
from svir.core.wire.serve.body import parse_body
from svir.core.wire.serve.node import Node
from svir.core.wire.serve.tally import count_marks
from svir.core.wire.serve.writer import Failure
from svir.server.asgi import CallerLeft, Receive
from svir.server.refusals import Refusal

T = TypeVar("T")

BODY_SECONDS = 30
SMALL_BYTES = 64 * 1024

# A body of mostly text, such as an agent's turn, is no more work than a small one that is dense.
_MOSTLY_TEXT_BYTES, _MOST_MARKS = 256 * 1024, 10_000

# In bodies of the largest size.
_LITTLE, _FOR_ONE_CALLER, _FOR_ALL, _WITH_THE_RESERVE = 1 / 8, 8, 12, 16


class Room:
    """Counts the bytes of the bodies that are arriving, or whose answers have yet to start.

    A caller may hold eight of the largest bodies, and all callers together sixteen. The last four
    are only for callers that hold under an eighth of one, so a few cannot shut out the others.
    """

    def __init__(self, max_body: int) -> None:
        self.max_body = max_body
        self._held: Counter[Hashable] = Counter()
        self._total = 0
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    def lock_for(self, caller: Hashable) -> asyncio.Lock:
        return self._locks.setdefault((caller, id(asyncio.get_running_loop())), asyncio.Lock())

    def take(self, caller: Hashable, size: int) -> None:
        mine = (self._held[caller] + size) / self.max_body
        everyones = (self._total + size) / self.max_body
        is_crowded = everyones > (_WITH_THE_RESERVE if mine <= _LITTLE else _FOR_ALL)
        if mine > _FOR_ONE_CALLER or is_crowded:
            whose = "all its callers" if is_crowded else "this caller"
            message = f"The gateway is holding too many large bodies for {whose}. Try again."
            raise Refusal(Failure(status=503, message=message, code="overloaded"), retry_after=1)
        self._held[caller] += size
        self._total += size

    def give_back(self, caller: Hashable, size: int) -> None:
        self._total -= size
        self._held[caller] -= size
        if not self._held[caller]:
            del self._held[caller]


class Claim:
    """One request's share of the room.

    Attributes:
        size: The bytes of its body so far, with any stored history.
        identify: Returns whose it is. Most bodies are small, and then this is never asked.
    """

    def __init__(self, room: Room) -> None:
        self.size = 0
        self.identify: Callable[[], Hashable] = tuple
        self._room = room
        self._caller: Hashable = None
        self._held = 0

    def grow(self, size: int, *, is_whole: bool) -> None:
        self.size += size
        if self.size > self._room.max_body:
            raise too_large(self._room.max_body)
        if is_whole and self.size <= SMALL_BYTES:  # It takes less memory than its connection does.
            self.release()
        else:
            self._caller = self._caller or self.identify()
            self._room.take(self._caller, self.size - self._held)
            self._held = self.size

    async def decode(self, body: bytes, interpret: Callable[[Node], T]) -> T:
        """Parse the body and interpret it, in a thread unless it is small or mostly text."""
        marks = count_marks(body) if SMALL_BYTES < len(body) <= _MOSTLY_TEXT_BYTES else None

        def work() -> T:
            return interpret(parse_body(body, self._room.max_body, marks))

        if marks is not None and marks <= _MOST_MARKS:
            return work()
        return await self.work_on_body(work)

    async def work_on_body(self, work: Callable[[], T]) -> T:
        """A large body is worked on in a thread, and a caller gets one thread at a time."""
        if self.size <= SMALL_BYTES:
            return work()
        async with self._room.lock_for(self._caller):
            return await asyncio.to_thread(work)

    def release(self) -> None:
        if self._held:
            self._room.give_back(self._caller, self._held)
            self._held = 0


async def read_body(receive: Receive, claim: Claim) -> bytes:
    pieces = []
    try:
        async with timeout(BODY_SECONDS):
            while True:
                if (message := await receive())["type"] != "http.request":
                    raise CallerLeft
                pieces.append(message.get("body", b""))
                claim.grow(len(pieces[-1]), is_whole=not message.get("more_body"))
                if not message.get("more_body"):
                    return b"".join(pieces)
    except TimeoutError:
        said = f"The body did not arrive within {BODY_SECONDS} s."
        failure = Failure(status=408, message=said, code="request_timeout")
        raise Refusal(failure, may_retry=True, headers={"connection": "close"}) from None
    finally:
        pieces.clear()  # A refusal's traceback would keep them.


def too_large(limit: int) -> Refusal:
    message = f"The body is over {limit} bytes."
    return Refusal(Failure(status=413, message=message, code="request_too_large"))
