import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable

from svir import Event, EventStream, Request
from svir.core.model.embeddings import texts_of
from svir.testing.script import Script, steps_of
from svir.testing.vectors import with_vectors


class FakeService:
    """A service that gives each call the next of its replies, with no network.

    A reply is a string, a `Completion`, an error, or a list of steps: events (a string is `Text`),
    pauses in seconds, and at the end an error or a `Completion`. A list with neither completes
    with what it showed. A function of the request gives the reply to that and every later call.

    A request for embeddings needs no reply. It gets made-up vectors, unless its reply is an error
    or a `Completion` with `vectors`.

    Attributes:
        requests: Every request so far, in order.
    """

    def __init__(self, *replies: Script | Callable[[Request], Script]) -> None:
        self.requests: list[Request] = []
        self._replies = deque(replies)

    async def call(self, request: Request) -> EventStream:
        self.requests.append(request)
        embeds = request.operation == "embeddings"
        if not self._replies and not embeds:
            raise AssertionError(f"FakeService has no reply left for call {len(self.requests)}.")
        reply = self._replies[0] if self._replies else lambda request: ""
        steps = steps_of(reply(request) if callable(reply) else reply)
        if not callable(reply):
            self._replies.popleft()
        if embeds:
            steps = with_vectors(steps, texts_of(request), request.dimensions)
        return await EventStream.start(_play(steps))


async def _play(steps: Iterable[Event | float | Exception]) -> AsyncIterator[Event]:
    for step in steps:
        if isinstance(step, Exception):
            raise step
        if isinstance(step, int | float):
            await asyncio.sleep(step)
        else:
            yield step
