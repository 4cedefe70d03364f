"""A limit on money: reserved before a call, and settled on its charges."""

from collections.abc import Awaitable, Callable
from contextvars import Context
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from svir import (
    Charge,
    ConfigError,
    EventStream,
    RejectedError,
    Request,
    Service,
    Usage,
    current_route,
    layer,
)
from svir.layers._helpers import PerProcess
from svir.layers._helpers.limit_headers import show_least_left
from svir.layers._helpers.overdue import Unavailable
from svir.layers._helpers.settings import Duration, check_functions, optional_seconds, seconds
from svir.layers.kit import call_with_end, note
from svir.layers.spending import periods
from svir.layers.spending.accounts import (
    Account,
    Accounts,
    Lease,
    MemoryAccounts,
    SharedAccounts,
    Standing,
)
from svir.layers.spending.call_spending import CallSpending, SharedCallSpending, new_id
from svir.layers.spending.money import Dollars, as_dollars, as_units, dollars
from svir.layers.spending.prices import Prices, checked_prices, total
from svir.layers.spending.waiting import SpendQueues

if TYPE_CHECKING:
    from svir.layers.stores.redis.store import RedisStore
    from svir.layers.stores.sqlite.store import SqliteStore

T = TypeVar("T")

_DEFAULT_MAX_TOKENS = 4096
_RUNNING_SECONDS = 5.0  # The wait that is advised while running calls hold the money.


@dataclass(frozen=True, slots=True, kw_only=True)
class SpendStatus:
    """One key's spending in the present period, from `SpendLimit.status`.

    Attributes:
        settled: The dollars charged for calls that have ended, with any adjustments.
        reserved: The dollars set aside for running calls. Most of that usually comes back.
        resets_in: The seconds until the next period begins, or None if there is none.
    """

    settled: Decimal
    reserved: Decimal
    resets_in: float | None


class SpendLimit:
    """Allows at most so many dollars in a period. A call that does not fit is `rejected`.

    A call reserves what it may cost before it is sent, and settles on its charges when it ends.

    Args:
        usd: A number, or a function of the request that returns one (None for no limit).
        per: "hour", "day" or "month", by the UTC calendar, or None for ever.
        key: `key(request)` gives each team a limit of its own. Keys are compared as text.
        prices: By default `Prices()`.
        store: A `SqliteStore` or a `RedisStore`. By default spending is in this layer.
        name: Keeps two limits on one store apart, and names this one in its rejections.
        max_wait: How long a call may wait, if it would fit once running calls have settled. The
            calls of a key wait in order. None sets no bound.
        lease: A reservation in a store is renewed while its call runs. If its process dies, it
            lapses within this time, and only the call's estimated input is charged.
        estimate: `estimate(request)` gives the dollars to reserve. By default that is the price of
            the estimated input plus `max_tokens`, or plus 4,096 tokens if that is unset.
        headers: Whether a gateway's replies and rejections tell the caller what is left, in
            `x-svir-spend-limit` and `x-svir-spend-remaining`.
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
        max_wait: Duration | None = 0,
        lease: Duration = 300,
        estimate: Callable[[Request], Dollars] | None = None,
        headers: bool = False,
    ) -> None:
        check_functions(key=key, usd=usd if callable(usd) else None, estimate=estimate)
        if per not in tuple(periods.FORMATS):
            raise ConfigError("per must be 'hour', 'day', 'month' or None.")
        if not isinstance(name, str) or not name.isprintable() or not name.strip():
            raise ConfigError("A SpendLimit's name must be a line of text.")
        accounts = MemoryAccounts() if store is None else getattr(store, "__svir_accounts__", None)
        if not isinstance(accounts, Accounts):
            raise ConfigError("store must be a SqliteStore or a RedisStore, or None for memory.")
        self._limit = usd if callable(usd) else as_units(dollars(usd, "usd"))
        self._per, self._key, self._name = per, key, name.strip()
        self._prices = checked_prices(prices) or Prices()
        self._accounts: Accounts = accounts
        longest = optional_seconds(max_wait, "max_wait", zero=True)
        self._queues = None if longest == 0 else PerProcess(partial(SpendQueues, longest))
        self._lease_seconds = seconds(lease, "lease")
        self._estimate, self._headers = estimate, headers

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    async def spent(self, key: object = None) -> Decimal:
        """Return the present period's dollars: those settled plus those reserved."""
        standing = await self._run(partial(self._accounts.read, self._account(key)))
        return as_dollars(standing.settled + standing.reserved)

    async def status(self, key: object = None) -> SpendStatus:
        """Return what is settled and what is reserved in the present period, and when it ends."""
        standing = await self._run(partial(self._accounts.read, self._account(key)))
        return SpendStatus(
            settled=as_dollars(standing.settled),
            reserved=as_dollars(standing.reserved),
            resets_in=periods.seconds_left(self._per),
        )

    async def adjust(self, key: object, usd: Dollars) -> None:
        """Add to the present period's settled amount, even if that takes it past the limit.

        A negative amount is a refund, which stops at zero. A limit without `key=` ignores `key`.
        While the store is down this raises `RejectedError`, and the amount is not added later.
        """
        account, amount = self._account(key), as_units(dollars(usd, "usd", signed=True))
        await self._run(partial(self._accounts.adjust, account, new_id(), amount))
        self._wake(account.key)

    def snapshot(self) -> dict[str, object]:
        """Return the limit's name and period, and how many calls are waiting in this process."""
        waiting = self._queues.get().waiting if self._queues else 0
        return {"name": self._name, "per": self._per, "waiting": waiting}

    async def _call(self, request: Request, inner: Service) -> EventStream:
        key, model = str(self._key(request)) if self._key else "", request.model
        amount, lease = self._reservation_for(request)
        try:
            spending = await self._admit(key, amount, lease, self._limit_for(request))
        except Unavailable as error:
            if not self._accounts.fails_open:
                raise self._unavailable(error) from None
            note("store_unavailable", store=self._accounts.name, cause=str(error))
            spending = None
        if spending is None:
            return await inner.call(request)

        def settle(charges: tuple[Charge, ...]) -> object:
            cost = amount  # If the prices raise, the call is charged what it reserved.
            try:
                cost = as_units(total(self._prices, (_asking_for(model, c) for c in charges)))
            finally:
                update = spending.settle(cost)
            if update is not None:
                return self._wake_after(update, key)
            self._wake(key)
            return None

        return await call_with_end(
            inner, request, lambda outcome: settle(outcome.charges), on_late_charges=settle
        )

    async def _admit(self, key: str, amount: int, lease: Lease, limit: int | None) -> CallSpending:
        accounts = self._accounts
        spending: CallSpending | None = None

        def reserve() -> Awaitable[Standing]:
            nonlocal spending
            account = self._account(key)  # A new period may begin while the call waits.
            if isinstance(accounts, SharedAccounts):
                spending = SharedCallSpending(accounts, account, amount, lease)
            else:
                spending = CallSpending(accounts, account, amount, lease)
            return spending.reserve(limit)

        if self._queues is None or limit is None:
            standing = await reserve()
        else:
            standing = await self._queues.get().enter(key, reserve, most_settled=limit - amount)
        if limit is not None:
            if self._headers:
                self._show(limit, max(limit - standing.settled - standing.reserved, 0))
            if not standing.accepted:
                raise self._refusal(amount, limit, standing)
        assert spending is not None
        return spending

    def _refusal(self, amount: int, limit: int, standing: Standing) -> RejectedError:
        if amount > limit:
            advice, wait = "Raise the limit, or lower max_tokens", None
        elif standing.settled + amount > limit:
            advice, wait = "Too little of it is left", periods.seconds_left(self._per)
        else:
            advice, wait = "Running calls have reserved it, so try again", _RUNNING_SECONDS
        period = f" for the {self._per}" if self._per else ""
        return RejectedError(
            f"The call may cost ${as_dollars(amount):f}, which does not fit in the spending limit "
            f'of ${as_dollars(limit):f}{period}, named "{self._name}". {advice}.',
            reason="spend_limit",
            retry_after=wait,
        )

    def _show(self, limit: int, left: int) -> None:
        headers = {
            "x-svir-spend-limit": f"{as_dollars(limit):f}",
            "x-svir-spend-remaining": f"{as_dollars(left):f}",
        }
        show_least_left("dollars", self, limit, left, headers)

    def _wake(self, key: str) -> None:
        if self._queues is not None:
            self._queues.get().wake(key)

    async def _wake_after(self, update: Awaitable[None], key: str) -> None:
        await update
        self._wake(key)

    def _limit_for(self, request: Request) -> int | None:
        if not callable(self._limit):
            return self._limit
        usd = self._limit(request)
        return None if usd is None else as_units(dollars(usd, "What `usd` returns"))

    def _reservation_for(self, request: Request) -> tuple[int, Lease]:
        can_lapse = isinstance(self._accounts, SharedAccounts)
        tokens = request.estimate_tokens() if can_lapse or self._estimate is None else 0
        if self._estimate is not None:
            amount = as_units(dollars(self._estimate(request), "What `estimate` returns"))
        else:
            most = min(request.max_tokens or _DEFAULT_MAX_TOKENS, 2**63)
            amount = self._price(request, tokens, most if request.operation == "chat" else 0)
        input_cost = self._price(request, tokens, 0) if can_lapse else 0
        return amount, Lease(self._lease_seconds, input_cost)

    def _price(self, request: Request, input: int, output: int) -> int:
        route = current_route()
        charge = Charge(
            provider=route.provider if route else None,
            model=request.model,
            usage=Usage(input=input, output=output, cache_write=input if request.cache else None),
            estimated=True,
            endpoint=route.endpoint if route else None,
        )
        if type(self._prices) is not Prices:  # A user's own may need the call's context variables.
            return as_units(self._prices.cost(charge))
        # Nobody hears a note in an empty context. If the model has no price, settling says so.
        return as_units(Context().run(self._prices.cost, charge))

    def _account(self, key: object) -> Account:
        return Account(self._name, periods.present_period(self._per), str(key) if self._key else "")

    async def _run(self, work: Callable[[], T]) -> T:
        if not isinstance(self._accounts, SharedAccounts):
            return work()
        try:
            return await self._accounts.threads().run(work)
        except Unavailable as error:
            raise self._unavailable(error) from None

    def _unavailable(self, error: Unavailable) -> RejectedError:
        return error.as_rejection(f'The {self._accounts.name} of the spending limit "{self._name}"')

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Open a pickle, with the default of each setting that is newer than the pickle."""
        vars(self).update(vars(SpendLimit(0)) | state)

    def __repr__(self) -> str:
        return f"SpendLimit({self._name!r}, per={self._per!r})"


def _asking_for(model: str, charge: Charge) -> Charge:
    known = charge.asked_for
    return charge if model in known else replace(charge, asked_for=(*known, model))
