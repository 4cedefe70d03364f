"""Layers as they are written in a hurry. They keep errors and streams, and they make cycles."""

from collections import deque

import svir


class Careless:
    """A class, so that no `svir.layer` hands the stream over on its behalf."""

    def __init__(self, function):
        self._function, self.kept = function, deque(maxlen=50)

    def wrap(self, inner):
        layer = self

        class Wrapped:
            async def call(self, request):
                return await layer._function(request, inner, layer.kept)

        return Wrapped()


async def keeps_its_last_error(request, inner, kept):
    for _ in range(2):
        try:
            stream = await inner.call(request)
        except svir.ServerError as error:
            if error.started:
                raise
            last = error
            kept.append(error)
        else:
            return stream
    raise last


async def keeps_the_stream(request, inner, kept):
    kept.append(stream := await inner.call(request))
    return stream


async def makes_a_cycle(request, inner, kept):
    cycle = [stream := await inner.call(request)]
    cycle.append(cycle)
    stream.on_end(lambda outcome: cycle)
    stream.on_event(lambda event: stream)
    return stream


async def keeps_both_ends_of_a_transform(request, inner, kept):
    async def unchanged(events):
        async for event in events:
            yield event

    kept.append(stream := await inner.call(request))
    kept.append(stream := stream.transform(unchanged))
    return stream


async def relays_and_never_closes(request, inner, kept):
    async def events():
        async for event in stream:
            yield event

    kept.append(stream := await inner.call(request))
    return await svir.EventStream.start(events())


async def rejects_after_a_look(request, inner, kept):
    kept.append(stream := await inner.call(request))
    await anext(stream)
    raise svir.RejectedError("No.")


HABITS = [
    keeps_its_last_error,
    keeps_the_stream,
    makes_a_cycle,
    keeps_both_ends_of_a_transform,
    relays_and_never_closes,
]
