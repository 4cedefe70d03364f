"""The end of a call, for layers that treat a failure before and after the start alike."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from svir.core.call.meters import Ledger, open_ledgers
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
    with `abandoned` for a cancellation. Otherwise it is the stream's `on_end`. The outcome's
    `charges` are those of this `inner.call` alone.
    """
    ledger = Ledger()

    def ended(outcome: Outcome) -> object:
        charges = ledger.charges()
        return on_end(outcome if charges == outcome.charges else replace(outcome, charges=charges))

    token = open_ledgers.set((*open_ledgers.get(), ledger))
    try:
        try:
            stream = await inner.call(request)
        finally:
            open_ledgers.reset(token)
        stream.on_end(ended)
    except BaseException as error:
        outcome = Outcome(error=error) if isinstance(error, Exception) else Outcome(abandoned=True)
        callbacks = EndCallbacks()
        callbacks.add(ended)
        if not callbacks.run_plain(outcome):
            cleanup = spawn(partial(callbacks.run_all, outcome))
            try:
                await asyncio.wait([cleanup])
            except asyncio.CancelledError:
                await asyncio.wait([cleanup])
                raise
        raise
    return stream
