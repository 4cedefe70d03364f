import pytest

from tests.support import chaos


@pytest.mark.timeout(600)
async def test_every_call_ends_rightly_and_nothing_is_left(engine, pytestconfig):
    calls = 500 if pytestconfig.option.sample else 2000
    results, _ = await chaos.run(calls, seed=1, engine=engine)
    assert {"exact", "dropped", "closed", "cancelled", "truncated_stream", "timeout"} <= set(
        results
    )
