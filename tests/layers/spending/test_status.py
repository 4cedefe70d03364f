"""Reading and correcting an account, and what a call reserves and is charged."""

import asyncio
import base64
import calendar
import decimal
import pickle
import subprocess
import sys
import time
from contextvars import ContextVar
from decimal import Decimal

import pytest

from svir import Client, ConfigError, Request, layer
from svir.layers import Prices, SpendLimit, on_note
from svir.testing import FakeService
from tests.support import answer
from tests.support.released import released_environment
from tests.support.spending import Call, cents, comes_to, limit_of


async def test_status_tells_settled_from_reserved_and_a_refund_takes_only_the_settled(store):
    limit = limit_of(7, store)
    await (await Call(limit, 50).sent()).end(3)
    running = await Call(limit, 256).sent()
    assert (await cents(limit), await limit.spent("maps")) == ((3, 256), Decimal("2.59"))

    await limit.adjust("maps", 1.25)
    await limit.adjust("maps", "-0.26")
    assert await cents(limit) == (102, 256)
    await limit.adjust("maps", -500)
    assert await cents(limit) == (0, 256)
    await running.end(2)
    assert (await cents(limit), await cents(limit, "other")) == ((2, 0), (0, 0))

    await limit.adjust("new", 8)
    assert "Too little" in str(await Call(limit, 1, "new").rejection())


async def test_adjustments_are_exact_in_any_decimal_context(store):
    limit = SpendLimit(1, per=None, store=store)
    with decimal.localcontext(prec=2):
        for usd in ("999999999999.000000000000001", "-0.000000000000002", 0.1, Decimal("-0.1")):
            await limit.adjust(None, usd)
        status = await limit.status()
    assert (status.settled, status.resets_in) == (Decimal("999999999998.999999999999999"), None)


async def test_status_says_when_the_period_ends(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: calendar.timegm((2027, 2, 27, 22, 59, 0)))
    ends = [(await SpendLimit(1, per=per).status()).resets_in for per in ("hour", "day", "month")]
    assert ends == [60, 3660, 90_060]


async def test_estimate_gives_the_dollars_to_reserve(store):
    limit = limit_of(1, store, estimate=lambda request: 0.05)
    call = await Call(limit, 128_000).sent()
    assert await cents(limit) == (0, 5)
    await call.end(7)
    assert await cents(limit) == (7, 0)


@pytest.mark.parametrize("bad", [None, "much", float("nan"), True, -1e13])
async def test_a_senseless_amount_is_refused_and_changes_nothing(bad):
    limit = limit_of(1, estimate=lambda request: bad)
    assert isinstance(await Call(limit, 1).rejection(), ConfigError)
    with pytest.raises(ConfigError, match="usd"):
        await limit.adjust("maps", bad)
    assert await cents(limit) == (0, 0)


@pytest.mark.parametrize(
    "setting", [{"lease": 0}, {"lease": None}, {"max_wait": -1}, {"estimate": 5}]
)
def test_a_senseless_setting_is_refused(setting):
    with pytest.raises(ConfigError, match=next(iter(setting))):
        SpendLimit(1, **setting)


async def test_a_rejection_names_its_limit():
    limits = [limit_of(9, name="company"), limit_of("0.0000001", name="team a day")]
    error = await Call(limits, 1).rejection()
    assert "team a day" in str(error) and "$0.0000001" in str(error)
    assert await cents(limits[0]) == (0, 0)


async def test_an_attempt_that_outlives_its_caller_is_charged_in_full_to_each_limit(store):
    reading = asyncio.Future()

    async def read_in_background(request, inner):
        stream = await inner.call(request)
        reading.set_result(asyncio.create_task(stream.completion()))
        await asyncio.Future()

    limits = [limit_of(9, store, name=name) for name in "ab"]
    call = await Call([*limits, layer(read_in_background)], 50).sent()
    reader = await reading
    call.task.cancel()
    await asyncio.wait([call.task])
    assert (await cents(limits[0]))[0] < 15 and not reader.done()
    with pytest.raises(asyncio.CancelledError):
        await call.end(15)
    await reader
    for limit in limits:
        await comes_to(limit, (15, 0))


async def test_a_call_whose_charges_cannot_be_priced_is_charged_its_reservation(store, loop_errors):
    class Broken:
        def cost(self, charge):
            return Decimal("0.5") if charge.estimated else 1 / 0

    limit = limit_of(1, store, prices=Broken())
    await (await Call(limit, 1).sent()).end(1)
    await comes_to(limit, (50, 0))
    assert [type(each["exception"]) for each in loop_errors] == [ZeroDivisionError]


async def test_an_unpriced_model_is_noted_once_and_own_prices_see_the_context(store):
    notes, rate = [], ContextVar("rate")

    class ByContext(Prices):
        def cost(self, charge):
            return rate.get()

    rate.set(Decimal(2))
    limits = [SpendLimit(9, store=store), SpendLimit(9, prices=ByContext())]
    with on_note(lambda event, fields: notes.append(event)):
        await Client(FakeService(answer()), limits).complete(Request("no-such-model"))
    assert (notes, await limits[1].spent()) == (["unpriced"], 2)


PICKLE_A_LIMIT = """
import base64, pickle, sys
sys.modules["genai_prices"] = None
from svir.layers import Price, Prices, SpendLimit
limit = SpendLimit(1, prices=Prices({"m": Price(0, 10_000)}))
print(base64.b64encode(pickle.dumps(limit)).decode())
"""


async def test_a_limit_that_the_release_pickled_still_works(tmp_path):
    command = [sys.executable, "-c", PICKLE_A_LIMIT]
    environment = released_environment(tmp_path)
    stored = await asyncio.to_thread(subprocess.check_output, command, env=environment)
    limit = pickle.loads(base64.b64decode(stored))
    await (await Call(limit, 100).sent()).end(60)
    assert (await Call(limit, 50).rejection()).reason == "spend_limit"
    assert (await cents(limit), limit.snapshot()["waiting"]) == ((60, 0), 0)
