"""Keeps a request within the model's window, by dropping its oldest turns in large steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from svir import ConfigError, ContextOverflowError, EventStream, Request, Service, layer
from svir.layers._helpers import clock
from svir.layers._helpers.offload import estimated_tokens, run_in_thread_if_long
from svir.layers._helpers.recent import Recent
from svir.layers._helpers.settings import check_functions, number, whole_number
from svir.layers.fit_context.owner import owner_of
from svir.layers.fit_context.shorten import shorten_result, shortened
from svir.layers.fit_context.summaries import Summaries, Summarize, cut_to, is_summarizing
from svir.layers.fit_context.turns import ROUNDING, Turns
from svir.layers.kit import note

_RETRIES = 3
_SUMMARY_SHARE = 0.2
_LEARNED_SECONDS = 3600  # The overflow may have come from a spare, or the model may be replaced.
_LEARNED_BYTES = 1024 * 1024


class FitContext:
    """Keep a request's estimate within `tokens`, by dropping its oldest turns.

    The system prompt, system turns, tools, the user's first and latest turns and the latest tool
    results always stay. If those results are too large, their middle is cut. If nothing fits, it
    raises `ContextOverflowError` without sending. It cuts in large steps, so that the vendor's
    prompt cache keeps working.

    When the server reports an overflow, it cuts to two thirds of the size that failed and tries
    again, up to three times. For an hour, it remembers the limit that worked for that model and
    `context`.

    Args:
        tokens: The most input tokens, or a function of the request that returns them. With None,
            it cuts only once a server has reported an overflow.
        summarize: `await summarize(request)` returns text to stand in for the dropped turns. Its
            request is a detached copy, which holds the earlier summary and the newly dropped turns.
    """

    def __init__(
        self,
        tokens: int | Callable[[Request], int | None] | None = None,
        *,
        summarize: Summarize | None = None,
    ) -> None:
        if callable(tokens):
            check_functions(tokens=tokens)
        elif tokens is not None:
            tokens = whole_number(tokens, "tokens")
        if summarize is not None and not callable(summarize):
            found = type(summarize).__name__
            raise ConfigError(f"summarize must be an async function, not {found}.")
        self._tokens = tokens
        self._summaries = None if summarize is None else Summaries(summarize)
        self._learned: Recent[_Learned] = Recent(_LEARNED_BYTES)

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    def snapshot(self) -> dict[str, object]:
        """The number of calls that are "waiting" for a summary."""
        return {"waiting": self._summaries.waiting if self._summaries else 0}

    async def _call(self, request: Request, inner: Service) -> EventStream:
        if request.operation != "chat":
            return await inner.call(request)
        owner = owner_of(request)
        learned = self._learned.get(owner)
        fitted = await self._first_fit(request, learned.limit_for(request) if learned else None)
        limit, retries = None, _RETRIES
        while True:
            try:
                stream = await inner.call(fitted)
            except ContextOverflowError as error:
                if error.started or not retries:
                    raise
                limit, retries = fitted.estimate_tokens() * 2 // 3, retries - 1
                if (smaller := await self._fit(request, limit)) is None:
                    raise
                fitted = smaller
            else:
                if limit is not None:
                    self._learned.put(owner, _Learned(limit, request.max_tokens or 0, clock.now()))
                return stream

    async def _first_fit(self, request: Request, learned: int | None) -> Request:
        limit = self._limit_for(request)
        # A learned limit is only a guess, so a request that cannot meet it is still sent.
        is_tighter = learned is not None and (limit is None or learned < limit)
        if learned is not None and is_tighter and (fitted := await self._fit(request, learned)):
            return fitted
        if limit is None:
            return request
        if fitted := await self._fit(request, limit):
            return fitted
        raise ContextOverflowError(
            f"FitContext cannot cut the request to {limit} tokens: its system prompt, its tools "
            "and the turns that must stay are larger. Shorten those, or raise the limit.",
            sent=False,
        )

    def _limit_for(self, request: Request) -> int | None:
        limit = self._tokens(request) if callable(self._tokens) else self._tokens
        if isinstance(limit, int) and limit < 0:  # As in `window - request.max_tokens`.
            return 0
        return None if limit is None else int(number(limit, "tokens", zero=True))

    async def _fit(self, request: Request, limit: int) -> Request | None:
        """The request within `limit` tokens, or None if that cannot be done."""
        if await estimated_tokens(request) <= limit:
            return request
        summaries = None if is_summarizing.get() else self._summaries
        work = partial(_plan, request, limit, with_summary=summaries is not None)
        if (plan := await run_in_thread_if_long(request, work)) is None:
            return None
        fitted = plan.kept
        free = min(plan.reserved, limit - fitted.estimate_tokens() - ROUNDING)
        if summaries and plan.dropped and free > 0:
            summary = await summaries.of(plan.turns, plan.cut, limit, plan.reserved)
            messages, gap = list(fitted.messages), plan.dropped[0]
            messages[gap:gap] = cut_to(summary, free)
            fitted = fitted.replace(messages=messages)
        note("fit", dropped=len(plan.dropped), shortened=plan.is_shortened or None)
        return fitted

    def __repr__(self) -> str:
        return f"FitContext({self._tokens if isinstance(self._tokens, int) else ''})"


@dataclass(frozen=True, slots=True)
class _Learned:
    """A limit that a server accepted after an overflow, and the `max_tokens` that went with it."""

    limit: int
    max_tokens: int
    at: float

    def limit_for(self, request: Request) -> int | None:
        if clock.now() - self.at > _LEARNED_SECONDS:
            return None
        # Many servers count the answer against the window, so a shorter one leaves more room.
        return self.limit + max(self.max_tokens - (request.max_tokens or 0), 0)


@dataclass(frozen=True, slots=True)
class _Plan:
    """A request that fits, and how it was cut. `reserved` tokens are set aside for a summary."""

    turns: Turns
    cut: int
    dropped: list[int]
    kept: Request
    reserved: int
    is_shortened: bool


def _plan(request: Request, limit: int, *, with_summary: bool) -> _Plan | None:
    turns = Turns(request)
    reserved = int(turns.room(limit) * _SUMMARY_SHARE) if with_summary else 0
    beside_summary = limit - reserved - ROUNDING if reserved else limit
    cut = turns.cut(beside_summary)
    dropped = turns.dropped(cut)
    kept: Request | None
    whole = kept = turns.after(cut)
    if whole.estimate_tokens() > limit:
        kept = shortened(whole, beside_summary, shorten_result) if dropped and reserved else None
        kept = kept or shortened(whole, limit, shorten_result)
    return _Plan(turns, cut, dropped, kept, reserved, kept is not whole) if kept else None
