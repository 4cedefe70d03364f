from dataclasses import dataclass

import pytest

import svir
from svir import Client, Schema, ToolCall, Tools
from svir.testing import FakeService
from tests.support import REQUEST, answer


@dataclass
class Tide:
    metres: float


async def test_it_sets_the_format_and_returns_the_type():
    service = FakeService('{"metres": 4.2}', "null")
    assert await Client(service).parse(REQUEST, Tide) == Tide(4.2)
    assert isinstance(service.requests[0].response_format, Schema)
    assert await Client(service).parse(REQUEST.replace(response_format="json"), Tide | None) is None
    assert service.requests[1].response_format == "json"


async def test_it_shows_the_model_its_error_and_asks_again():
    service = FakeService('{"metres": "high"}', '{"metres": 4}')
    assert await Client(service).parse(REQUEST, Tide) == Tide(4)
    _, said, told = (each.parts[0].text for each in service.requests[1].messages)
    assert said == '{"metres": "high"}' and "$.metres" in told


@pytest.mark.parametrize(
    ("reply", "retries", "calls"),
    [("no", 2, 3), ("no", 0, 1), (answer('{"metres": 4}', finish="length"), 2, 1)],
)
async def test_it_gives_up_after_its_retries_or_at_an_unfinished_answer(reply, retries, calls):
    service = FakeService(lambda request: reply)
    with pytest.raises(svir.InvalidDataError):
        await Client(service).parse(REQUEST, Tide, retries=retries)
    assert len(service.requests) == calls


async def test_a_senseless_count_is_a_config_error():
    with pytest.raises(svir.ConfigError, match="retries"):
        await Client(FakeService()).parse(REQUEST, Tide, retries=-1)


def test_the_blocking_client_parses_runs_awaitables_and_reports_a_streams_end():
    async def depth() -> int:
        """How deep it is."""
        return 7

    with Client(FakeService('{"metres": 1}', answer())).blocking() as client:
        assert client.parse(REQUEST, Tide) == Tide(1)
        calls = [ToolCall(id="1", name="depth", arguments="{}")]
        assert [each.content for each in client.run(Tools(depth).run(calls))] == ["7"]
        with client.stream(REQUEST) as stream:
            stream.on_end((outcomes := []).append)
        assert [each.abandoned for each in outcomes] == [True]
        with pytest.raises(svir.ConfigError):
            client.run(depth)
