import pytest

from tests.support.outages import SCENARIOS, play


@pytest.mark.simulation
@pytest.mark.parametrize("name", SCENARIOS)
async def test_no_layer_makes_an_outage_worse(name):
    scenario = SCENARIOS[name]
    score = await play(scenario)
    assert score.answered >= scenario.answered
    assert score.requests <= scenario.requests
    assert not scenario.pace or score.pace() >= scenario.pace
    assert "Retry-After: 60" not in name or score.slowest < 5
