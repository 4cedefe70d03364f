import pytest

from tests.support import chaos, ledger


@pytest.mark.timeout(600)
async def test_every_call_ends_rightly_and_nothing_is_left(engine, pytestconfig):
    calls = 500 if pytestconfig.option.sample else 2000
    results, _ = await chaos.run(calls, seed=1, engine=engine)
    assert {"exact", "dropped", "closed", "cancelled", "truncated_stream", "timeout"} <= set(
        results
    )


async def test_each_teams_spending_is_the_vendors_bill_wherever_usage_was_reported(clock):
    report = await ledger.run(300, seed=1)
    assert {"retry", "hedge", "fallback"} <= report.notes
    assert report.reported.calls > 100 and report.reported.charged == report.reported.billed
    assert 1 <= report.after_some_answer.charged / report.after_some_answer.billed < 2.5
    assert report.before_any_answer.charged > 0
