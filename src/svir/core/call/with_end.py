"""The end of a call, for layers that treat a failure before and after the start alike."""

import asyncio
from collections.abc import Callable
from functools import partial

from svir.core.model.request import Request
from svir.core.outcome import Outcome
from svir.core.runtime.tasks import spawn
from svir.core.service import Service
from svir.core.stream.end_callbacks import EndCallbacks
from svir.core.stream.event_stream import EventStream


async def call_with_end(
    inner: Service, request: Request, on_end: Callable[[Outcome], object]
) -> EventStream:
    """Call `inner` and return its stream. `on_end` runs exactly once, whether or not one comes.

    It may be plain or async. If the call raises, `on_end` has run by then, with that `error`, or
    with `abandoned` for a cancellation. Otherwise it is the stream's `on_end`.
    """
    try:
        stream = await inner.call(request)
        stream.on_end(on_end)
    except BaseException as error:
        outcome = Outcome(error=error) if isinstance(error, Exception) else Outcome(abandoned=True)
        callbacks = EndCallbacks()
        callbacks.add(on_end)
        if not callbacks.run_plain(outcome):
            cleanup = spawn(partial(callbacks.run_all, outcome))
            try:
                await asyncio.wait([cleanup])
            except asyncio.CancelledError:
                await asyncio.wait([cleanup])
                raise
        raise
    return stream
