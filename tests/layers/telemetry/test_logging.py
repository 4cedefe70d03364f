import logging

import pytest
import structlog

import svir
from svir import Client, Request
from svir.layers import Logging, Retry, note
from svir.testing import FakeService, Reply
from tests.support import REQUEST, answer, served
from tests.support.telemetry import Telemetry

PRIVATE = Request("m", system="PRIVATE").user("PRIVATE").with_headers({"x-user": "HEADER"})


async def test_the_closing_line_says_how_the_call_went(telemetry):
    reply = Reply(answer(), headers={"x-request-id": "r1"})
    async with served(503, reply, layers=[*telemetry.layers, Retry(backoff=0)]) as (server, client):
        with structlog.contextvars.bound_contextvars(tenant="acme", event="clash"):
            stream = await client.stream(REQUEST)
        await stream.completion()
    levels = [(line["log_level"], line["event"]) for line in telemetry.lines]
    assert levels == [("debug", "call started"), ("info", "retry"), ("info", "call completed")]
    line = telemetry.lines[-1]
    assert line == line | {
        "model": "m",
        "tenant": "acme",
        "outcome": "completed",
        "finish": "stop",
        "status": 200,
        "input_tokens": 10,
        "output_tokens": 5,
        "request_id": "r1",
        "endpoint": f"{server.url}/v1/chat/completions",
        "trace_id": f"{telemetry.spans[0].context.trace_id:032x}",
    }
    assert 0 <= line["first_event"] <= line["duration"]


@pytest.mark.parametrize("content", [False, True])
async def test_content_is_recorded_only_when_asked_for_and_credentials_never(content):
    telemetry, refusal = Telemetry(content=content), Reply(b"SAID sk-0123456789", status=400)
    async with served("ANSWER", refusal, api_key="sk-0123456789", layers=telemetry.layers) as (
        _,
        client,
    ):
        await client.complete(PRIVATE)
        with pytest.raises(svir.BadRequestError):
            await client.complete(PRIVATE)
    for recorded in (str(telemetry.lines), "".join(span.to_json() for span in telemetry.spans)):
        assert [word in recorded for word in ("PRIVATE", "ANSWER", "SAID")] == [content] * 3
        assert "sk-0123" not in recorded and "HEADER" not in recorded


async def test_with_structlog_unconfigured_it_writes_one_line_to_stderr(capsys):
    await Client(FakeService("ok"), layers=[Logging()]).complete(Request("m\nlevel='forged'"))
    out, errors = capsys.readouterr()
    assert out == "" and len(errors.splitlines()) == 1 and "call completed" in errors
    assert not structlog.is_configured()


async def test_a_configuration_made_later_is_followed():
    client = Client(FakeService("ok"), layers=[Logging()])
    with structlog.testing.capture_logs() as lines:
        await client.complete(REQUEST)
    assert [line["event"] for line in lines] == ["call started", "call completed"]


async def test_a_logger_of_the_standard_library_is_accepted(caplog):
    caplog.set_level(logging.INFO)
    await Client(FakeService("ok"), layers=[Logging(logging.getLogger("app"))]).complete(REQUEST)
    assert "call completed" in caplog.text


async def test_a_users_note_shows_in_both_and_with_neither_does_nothing(telemetry):
    @svir.layer
    async def noting(request, inner):
        note("cache", hit=False, key=("a", 1), absent=None)
        return await inner.call(request)

    for layers in ([noting], [*telemetry.layers, noting]):
        await Client(FakeService("ok"), layers=layers).complete(REQUEST)
    assert [each["hit"] for each in telemetry.notes] == [False]
    assert dict(telemetry.spans[0].events[0].attributes) == {"hit": False, "key": "('a', 1)"}
