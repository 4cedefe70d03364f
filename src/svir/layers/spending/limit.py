"""A limit on money: reserved before a call, and settled on its charges."""

import calendar
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Literal

from svir import (
    Charge,
    ConfigError,
    EventStream,
    Outcome,
    RejectedError,
    Request,
    Service,
    Usage,
    current_route,
    layer,
)
from svir.layers._helpers import PerProcess, estimates, unheard
from svir.layers._helpers.overdue import REST_SECONDS, Unavailable
from svir.layers._helpers.settings import check_functions
from svir.layers.kit import call_with_end, note
from svir.layers.spending.accounts import Account, Accounts, MemoryAccounts
from svir.layers.spending.money import Dollars, as_dollars, as_units, dollars
from svir.layers.spending.prices import Prices, checked_prices, total

if TYPE_CHECKING:
    from svir.layers.stores.redis.store import RedisStore
    from svir.layers.stores.sqlite.store import SqliteStore

_DEFAULT_MAX_TOKENS = 4096
_RUNNING_SECONDS = 5.0  # The wait that is advised while running calls hold the money.
_PERIODS = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "month": "%Y-%m", None: "ever"}


class SpendLimit:
    """At most so many dollars in a period. A call that does not fit is `rejected` at once.

    A call reserves its estimated input plus `max_tokens` (4,096 if that is unset), at the price of
    the model that it asks for, and settles on its charges. A dead worker's reservation stays.

    Args:
        usd: A number, or a function of the request that returns one (None for no limit).
        per: "hour", "day" or "month", by the UTC calendar, or None for ever.
        key: `key(request)` gives each team a limit of its own. Keys are compared as text.
        prices: By default `Prices()`.
        store: A `SqliteStore` or a `RedisStore`. By default spending is in this layer.
        name: Keeps two limits on one store apart.
    """

    def __init__(
        self,
        usd: Dollars | Callable[[Request], Dollars | None],
        *,
        per: Literal["hour", "day", "month"] | None = "month",
        key: Callable[[Request], object] | None = None,
        prices: Prices | None = None,
        store: "SqliteStore | RedisStore | None" = None,
        name: str = "spend",
    ) -> None:
        check_functions(key=key, usd=usd if callable(usd) else None)
        if per not in tuple(_PERIODS):
            raise ConfigError("per must be 'hour', 'day', 'month' or None.")
        if not isinstance(name, str) or not name.isprintable() or not name.strip():
            raise ConfigError("A SpendLimit's name is a line of text.")
        accounts = MemoryAccounts() if store is None else getattr(store, "_accounts", None)
        if not isinstance(accounts, Accounts):
            raise ConfigError("store must be a SqliteStore or a RedisStore.")
        self._limit = usd if callable(usd) else as_units(dollars(usd, "usd"))
        self._per, self._key, self._name = per, key, name.strip()
        self._prices = checked_prices(prices) or Prices()
        self._accounts: Accounts = accounts
        self._running = PerProcess(dict[str, tuple[Account, int]])  # The reservations, by id.

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    async def spent(self, key: object = None) -> Decimal:
        """In the present period, with what running calls have reserved."""
        account = self._account(key if self._key else "")
        try:
            return as_dollars(await self._accounts.run(partial(self._accounts.spent, account)))
        except Unavailable as error:
            raise self._unavailable(error) from None

    async def _call(self, request: Request, inner: Service) -> EventStream:
        account, id = self._account(self._key(request) if self._key else ""), os.urandom(12).hex()
        reserved, model = self._estimate(request), request.model
        if not await self._reserve(account, id, reserved, self._limit_for(request)):
            return await inner.call(request)

        def settle(outcome: Outcome) -> object:
            self._running.get().pop(id, None)
            amount = as_units(total(self._prices, (_asking_for(model, c) for c in outcome.charges)))
            work = partial(self._accounts.settle, account, id, reserved, amount)
            return self._accounts.run(work) if self._accounts.threads else work()

        self._running.get()[id] = account, reserved
        return await call_with_end(inner, request, settle)

    async def _reserve(self, account: Account, id: str, amount: int, limit: int | None) -> bool:
        """Whether the call is counted, which it is unless the store is down and fails open."""
        accounts = self._accounts
        work = partial(accounts.reserve, account, id, amount, limit)
        try:
            fits = await accounts.run(work, undo=partial(accounts.settle, account, id, amount, 0))
        except Unavailable as error:
            if not accounts.fails_open:
                raise self._unavailable(error) from None
            note("store_unavailable", store=accounts.name, cause=str(error))
            return False
        if fits or limit is None:
            return True
        raise await self._refusal(account, amount, limit)

    async def _refusal(self, account: Account, amount: int, limit: int) -> RejectedError:
        held = sum(each for of, each in self._running.get().copy().values() if of == account)
        advice, wait = "Too little of it is left", self._seconds_left()
        if amount > limit:
            advice, wait = "Raise the limit, or lower max_tokens", None
        elif held:
            with suppress(Unavailable):
                spent = await self._accounts.run(partial(self._accounts.spent, account))
                if spent - held + amount <= limit:
                    advice, wait = "Running calls have reserved it, so try again", _RUNNING_SECONDS
        return RejectedError(
            f"The call may cost ${as_dollars(amount)}, which does not fit in the spending limit of "
            f"${as_dollars(limit)}{f' for the {self._per}' if self._per else ''}. {advice}.",
            reason="spend_limit",
            retry_after=wait,
        )

    def _limit_for(self, request: Request) -> int | None:
        if not callable(self._limit):
            return self._limit
        usd = self._limit(request)
        return None if usd is None else as_units(dollars(usd, "What `usd` returns"))

    def _estimate(self, request: Request) -> int:
        most = min(request.max_tokens or _DEFAULT_MAX_TOKENS, 2**63)
        output = most if request.operation == "chat" else 0
        tokens, route = estimates.input_tokens(request), current_route()
        usage = Usage(input=tokens, output=output, cache_write=tokens if request.cache else None)
        charge = Charge(
            provider=route.provider if route else None,
            model=request.model,
            usage=usage,
            estimated=True,
        )
        with unheard():  # If the model has no price, settling says so.
            return as_units(self._prices.cost(charge))

    def _account(self, key: object) -> Account:
        period = time.strftime(_PERIODS[self._per], time.gmtime(time.time()))
        return Account(self._name, period, str(key))

    def _seconds_left(self) -> float | None:
        now = time.time()
        if self._per != "month":
            length = 3600 if self._per == "hour" else 86_400
            return self._per and length - now % length
        year, month = time.gmtime(now)[:2]
        return calendar.timegm((year + month // 12, month % 12 + 1, 1, 0, 0, 0)) - now

    def _unavailable(self, error: Unavailable) -> RejectedError:
        return RejectedError(
            f"The spending limit's {self._accounts.name} is unavailable ({error}). Restore it.",
            reason="store_unavailable",
            retry_after=REST_SECONDS,
        )

    def __repr__(self) -> str:
        return f"SpendLimit({self._name!r}, per={self._per!r})"


def _asking_for(model: str, charge: Charge) -> Charge:
    known = charge.asked_for
    return charge if model in known else replace(charge, asked_for=(*known, model))
