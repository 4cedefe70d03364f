"""The end of a call, for layers that treat a failure before and after the start alike."""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import replace
from functools import partial

from svir.core.call.scope import Attempts, Scope, charges_of, current_scope
from svir.core.model.request import Request
from svir.core.outcome import Charge, Outcome
from svir.core.runtime.tasks import spawn
from svir.core.service import Service
from svir.core.stream.end_callbacks import EndCallbacks
from svir.core.stream.event_stream import EventStream

OnCharges = Callable[[tuple[Charge, ...]], object]


async def call_with_end(
    inner: Service,
    request: Request,
    on_end: Callable[[Outcome], object],
    *,
    on_late_charges: OnCharges | None = None,
) -> EventStream:
    """Call `inner` and return its stream. `on_end` runs exactly once, whether or not one comes.

    It may be plain or async. If the call raises, `on_end` has run by then, with that `error`, or
    with `abandoned` for a cancellation. Otherwise it is the stream's `on_end`. The outcome's
    `charges` are those of this `inner.call` alone.

    A layer further in may go on with an attempt in a background task. Each time that such an
    attempt ends after `on_end` and changes the charges, `on_late_charges(charges)` gets all the
    charges again, in place of those that it or `on_end` was given before. It may be plain or async,
    and may start while the one before is still being awaited.
    """
    scope = Scope.open_for(request)
    scope.stay_in_service()

    def ended(outcome: Outcome) -> object:
        charges = charges_of(scope.attempts)
        if on_late_charges is not None:
            scope.on_attempt_end = _LateCharges(charges, on_late_charges).check
        return on_end(outcome if charges == outcome.charges else replace(outcome, charges=charges))

    token = current_scope.set(scope)
    try:
        try:
            stream = await inner.call(request)
        finally:
            current_scope.reset(token)
        stream.on_end(ended)
    except BaseException as error:
        outcome = Outcome(error=error) if isinstance(error, Exception) else Outcome(abandoned=True)
        if cleanup := _run_callback(ended, outcome):
            try:
                await asyncio.wait([cleanup])
            except asyncio.CancelledError:
                await asyncio.wait([cleanup])
                raise
        raise
    return stream


class _LateCharges:
    def __init__(self, reported: tuple[Charge, ...], report: OnCharges) -> None:
        self._reported, self._report = reported, report
        self._context = copy_context()

    def check(self, attempts: Attempts) -> None:
        if (charges := charges_of(attempts)) != self._reported:
            self._reported = charges
            self._context.copy().run(_run_callback, lambda _: self._report(charges), Outcome())


def _run_callback(
    callback: Callable[[Outcome], object], outcome: Outcome
) -> asyncio.Task[None] | None:
    """Run it as an end callback. If it has to be awaited, return the task that does so."""
    callbacks = EndCallbacks()
    callbacks.add(callback)
    return None if callbacks.run_plain(outcome) else spawn(partial(callbacks.run_all, outcome))
