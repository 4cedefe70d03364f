import asyncio
import grp
import json
import math
import os
import pickle
import pwd
from contextlib import asynccontextmanager

import fastapi
import httpx
import pytest

import svir
from svir import Client, RejectedError, Text
from svir.layers import ConcurrencyLimit, Retry, Router, note
from svir.server import Gateway
from svir.testing import FakeService
from tests.support import ROOT, answer, eventually, program, served, start, unused_port
from tests.support.gateway import PATHS, SDK_ERRORS, ask, body, gateway, sdk_for, serving

KEY = {"authorization": "Bearer key"}


@asynccontextmanager
async def caller_of(service, **options):
    async with (
        gateway(service, **options) as url,
        httpx.AsyncClient(base_url=url, headers=KEY, trust_env=False) as http,
    ):
        yield http


def always(reply="Noon."):
    return FakeService(lambda request: reply)


@pytest.mark.parametrize("stream", [True, False])
async def test_each_sdk_gets_an_answer_and_the_stack_gets_the_context(api, stream):
    service = always(answer())
    async with gateway(service) as url, sdk_for(api, url) as sdk:
        assert "Noon." in json.dumps(await ask(sdk, api, stream))
    [request] = service.requests
    assert (request.messages[0].parts, request.context) == ((Text("Hi"),), {"team": "maps"})


async def test_the_other_routes(api):
    async with gateway(Router({"smart": always()})) as url, sdk_for(api, url) as sdk:
        assert [model.id async for model in sdk.models.list()] == ["smart"]
        if api == "messages":
            turns = [{"role": "user", "content": "tide " * 800}]
            assert (await sdk.messages.count_tokens(model="m", messages=turns)).input_tokens == 1004


async def test_paths_work_with_or_without_v1_and_only_health_needs_no_key():
    async with caller_of(always()) as http:
        for path in ("/messages", "/v1/messages/", "/v1/messages?beta=true"):
            assert (await http.post(path, json=body("messages"))).status_code == 200
        assert [(await http.get(p)).status_code for p in ("/messages", "/files")] == [405, 404]
        del http.headers["authorization"]
        assert [(await http.get(p)).status_code for p in ("/health", "/models")] == [200, 401]


async def test_it_can_be_mounted_in_fastapi(api):
    (app := fastapi.FastAPI()).mount("/llm", Gateway(always(), authenticate=None))
    async with serving(app) as url, sdk_for(api, f"{url}/llm") as sdk:
        assert "Noon." in json.dumps(await ask(sdk, api, True))


def by_header(key, headers):
    return {"team": headers["X-Team"]} if key == "key" else None


async def by_header_later(key, headers):
    return by_header(key, headers)


@pytest.mark.parametrize("authenticate", [{"key\n": {"team": "maps"}}, by_header, by_header_later])
async def test_a_wrong_key_is_refused_in_the_sdks_own_shape(authenticate, api):
    service, team = always(), {"default_headers": {"x-team": "maps"}}
    async with gateway(service, authenticate=authenticate) as url:
        async with sdk_for(api, url, api_key="wrong", **team) as sdk:
            with pytest.raises(SDK_ERRORS) as caught:
                await ask(sdk, api, True)
        async with sdk_for(api, url, **team) as sdk:
            await ask(sdk, api, False)
    assert (type(caught.value).__name__, "wrong" in str(caught.value)) == (
        "AuthenticationError",
        False,
    )
    assert [request.context for request in service.requests] == [{"team": "maps"}]


@pytest.mark.parametrize(
    "options",
    [
        {"authenticate": ["key"]},
        {"authenticate": {"": {}}},
        {"authenticate": {"key": "maps"}},
        {"authenticate": None, "allow": "service_tier"},
        {"authenticate": None, "max_body": 0},
    ],
)
def test_a_senseless_setting_is_a_config_error(options):
    with pytest.raises(svir.ConfigError):
        Gateway(always(), **options)


def test_no_key_is_shown_or_pickled():
    app = Gateway(always(), authenticate={"hunter2": {}})
    assert "hunter2" not in repr(app)
    with pytest.raises(TypeError):
        pickle.dumps(app)


async def test_only_the_beta_header_and_the_trace_go_on(telemetry):
    trace = "0af7651916cd43dd8448eb211c80319c"
    headers = {
        "cookie": "a=b",
        "x-api-key": "key",
        "openai-organization": "other",
        "anthropic-beta": "one,two",
        "traceparent": f"00-{trace}-b7ad6b7169203331-01",
    }
    async with caller_of(Client(service := always(), telemetry.layers)) as http:
        await http.post("/messages", json=body("messages"), headers=headers)
    [request], [span] = service.requests, telemetry.spans
    assert set(request.headers) == {"anthropic-beta", "traceparent"}
    assert (span.context.trace_id, span.parent.span_id) == (int(trace, 16), 0xB7AD6B7169203331)


SECRET = {"endpoint": "https://gpu-7.internal:8443/v1", "server_message": "No: gpu-7.internal:8443"}


@pytest.mark.parametrize(
    ("error", "status", "retry_after", "final"),
    [
        (svir.BadRequestError(status=400, **SECRET), 400, None, True),
        (svir.UnsupportedError("No `seed`.", sent=False), 400, None, True),
        (svir.ContextOverflowError(**SECRET), 400, None, True),
        (svir.RateLimitedError(retry_after=2.5, **SECRET), 429, "3", False),
        (svir.AuthenticationError(status=401, **SECRET), 502, None, True),
        (svir.QuotaExhaustedError(status=429, retry_after=9, **SECRET), 502, None, True),
        (svir.ServerError(status=500, **SECRET), 502, None, False),
        (svir.TransportError("https://gpu-7.internal is down"), 502, None, False),
        (svir.TimedOutError(deadline="total"), 504, None, False),
        (RejectedError(reason="rate_limit", retry_after=7), 429, "7", False),
        (RejectedError(reason="queue_full"), 429, "1", False),
        (RejectedError(reason="rate_limit"), 403, None, True),
        (RejectedError(reason="no_route"), 404, None, True),
        (RejectedError(reason="circuit_open", retry_after=9), 503, "9", False),
        (RejectedError("gpu-7.internal:6379", reason="store_unavailable"), 503, None, False),
        (RejectedError("Not approved.", reason="unapproved"), 403, None, True),
        (KeyError("gpu-7"), 500, None, True),
    ],
)
async def test_an_error_gets_its_status_and_shows_nothing_of_the_upstream(
    error, status, retry_after, final, api, caplog
):
    async with caller_of(always(error)) as http:
        reply = await http.post(PATHS[api], json=body(api, stream=True))
    assert (reply.status_code, reply.headers.get("retry-after")) == (status, retry_after)
    assert (reply.headers.get("x-should-retry") == "false") == final
    assert reply.json()["error"]["message"] and "gpu-7" not in reply.text
    assert ("gpu-7" in caplog.text) == (status == 500)
    if isinstance(error, svir.ContextOverflowError):
        assert (
            "prompt is too long" if api == "messages" else "context_length_exceeded"
        ) in reply.text


async def test_an_sdk_does_not_multiply_the_stacks_retries(api):
    service = FakeService(lambda request: svir.ServerError())
    async with (
        gateway(Client(service, [Retry(2, backoff=0)])) as url,
        sdk_for(api, url, max_retries=2) as sdk,
    ):
        with pytest.raises(SDK_ERRORS):
            await ask(sdk, api, False)
    assert len(service.requests) == 3


@pytest.mark.parametrize(
    "steps", [["a", 0.01], ["a"], [0.1]], ids=["later", "at once", "after a 200"]
)
async def test_a_broken_answer_raises_in_the_sdk(steps, api):
    async with (
        gateway(always([*steps, svir.TruncatedStreamError()]), keep_alive=0.02) as url,
        sdk_for(api, url) as sdk,
    ):
        for stream in (True, False):
            with pytest.raises(SDK_ERRORS, match="broke off"):
                await ask(sdk, api, stream)


async def test_a_silent_stream_gets_keep_alives_in_both_phases(api):
    async with caller_of(always([0.2, "a", 0.2, "b"]), keep_alive=0.03) as http:
        text = (await http.post(PATHS[api], json=body(api, stream=True))).text
        async with sdk_for(api, str(http.base_url).rstrip("/")) as sdk:
            assert '"ab"' in json.dumps(await ask(sdk, api, True))
    ping = "event: ping" if api == "messages" else ": keep-alive"
    assert text.startswith(ping) and ping in text.partition('"a"')[2]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("steps", [[math.inf], ["a", math.inf]], ids=["before", "after"])
async def test_a_caller_that_leaves_ends_the_upstream_call(steps, stream, caplog):
    async with (
        served(steps, "ok", layers=[ConcurrencyLimit(1)]) as (upstream, stack),
        caller_of(stack) as http,
    ):
        call = asyncio.create_task(http.post("/responses", json=body("responses", stream=stream)))
        await eventually(lambda: upstream.requests)
        await asyncio.sleep(0.05)
        call.cancel()
        await eventually(lambda: upstream.open_connections == 0)
        assert (await http.post("/responses", json=body("responses"))).status_code == 200
    assert [each for each in caplog.records if each.levelname == "ERROR"] == []


async def test_a_slow_caller_slows_the_upstream():
    made = 0

    class Endless:
        async def call(self, request):
            return await svir.EventStream.start(self.events())

        async def events(self):
            nonlocal made
            while True:
                made += 1
                yield Text("tide " * 2000)

    async with (
        caller_of(Endless()) as http,
        http.stream("POST", "/messages", json=body("messages", stream=True)),
    ):
        await asyncio.sleep(0.5)
        stalled_at = made
        await asyncio.sleep(0.3)
        assert made == stalled_at < 3000


async def test_on_shutdown_an_open_answer_finishes_and_the_stack_is_closed():
    stack = Client(service := always(["a", 0.4, "b"]))
    async with httpx.AsyncClient(headers=KEY, trust_env=False) as http:
        async with gateway(stack) as url:
            call = asyncio.create_task(http.post(f"{url}/messages", json=body("messages")))
            await eventually(lambda: service.requests)
        assert (await call).json()["content"][0]["text"] == "ab"
    with pytest.raises(svir.ClosedError):
        await stack.complete(svir.Request("m"))


@pytest.mark.parametrize(
    ("content", "headers", "status"),
    [
        (b"{", {}, 400),
        (b"[" * 900, {}, 400),
        (b'{"model": "m", "messages": 7, "input": 7}', {}, 400),
        (b" " * 1001, {}, 413),
        (b"\x1f\x8b", {"content-encoding": "gzip"}, 415),
    ],
)
async def test_a_bad_body_gets_a_quick_error(content, headers, status, api):
    async with caller_of(FakeService(), max_body=1000) as http:
        reply = await http.post(PATHS[api], content=content, headers=headers)
    assert (reply.status_code, reply.json().get("type")) == (
        status,
        "error" if api == "messages" else None,
    )


async def trickle(app, pieces, key=b"key"):
    """The status for a body of these pieces that never ends."""
    events = [{"type": "http.request", "body": each, "more_body": True} for each in pieces]
    sent = []

    async def receive():
        return events.pop() if events else await asyncio.Future()

    async def send(event):
        sent.append(event)

    scope = {
        "type": "http",
        "method": "POST",
        "path": "/messages",
        "headers": [(b"x-api-key", key)],
    }
    await app(scope, receive, send)
    return sent[0]["status"]


async def test_bodies_are_bounded_in_time_in_size_and_all_together(clock):
    app = Gateway(always(), authenticate={"key": {}}, max_body=100)
    assert (await trickle(app, [], b"wrong"), await trickle(app, [bytes(60)] * 2), clock()) == (
        401,
        413,
        0,
    )
    for _ in range(2):
        statuses = await asyncio.gather(*(trickle(app, [bytes(100)]) for _ in range(9)))
        assert statuses == [408] * 8 + [503]
    assert clock() == 60


async def test_a_large_body_is_read_like_any_other(api):
    turns = [{"role": "user", "content": "tide " * 500_000}]
    async with caller_of(service := always()) as http:
        assert (await http.post(PATHS[api], json=body(api, turns))).status_code == 200
    assert service.requests[0].messages[0].parts[0].text == turns[0]["content"]


async def test_overlapping_callers_each_get_their_own_answer_and_notes(telemetry):
    @svir.layer
    async def echo(request, inner):
        note("team", name=request.context["team"])
        return await inner.call(request)

    service = FakeService(lambda request: [0.01, request.context["team"], 0.01, "!"])
    keys = {str(n): {"team": f"team{n}"} for n in range(60)}
    async with caller_of(Client(service, [*telemetry.layers, echo]), authenticate=keys) as http:
        calls = (
            http.post(
                "/messages",
                json=body("messages", **{f"x{key}": 1}),
                headers={"authorization": f"Bearer {key}"},
            )
            for key in keys
        )
        replies = await asyncio.gather(*calls)
    assert [each.json()["content"][0]["text"] for each in replies] == [
        f"team{key}!" for key in keys
    ]
    events = [
        [next(iter(event.attributes.values())) for event in span.events] for span in telemetry.spans
    ]
    assert sorted(events) == sorted([f"team{key}", f"x{key}"] for key in keys)


async def test_it_streams_through_nginx_as_the_manual_sets_it_up(tmp_path):
    manual = (ROOT / "docs/gateway.md").read_text("utf-8")
    location, port = manual.partition("```nginx")[2].partition("```")[0], unused_port()
    nginx = program("nginx", install="scripts/conda-install tools nginx valkey-server")
    user = f"{pwd.getpwuid(os.getuid()).pw_name} {grp.getgrgid(os.getgid()).gr_name}"
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    folders = "".join(f"{kind}_temp_path {tmp_path}/{kind};" for kind in kinds)
    async with gateway(always(["a", math.inf])) as url:
        location = location.replace("http://127.0.0.1:8000", url)
        (config := tmp_path / "nginx.conf").write_text(
            f"user {user}; daemon off; master_process off; pid {tmp_path}/pid; events {{}}"
            f"http {{ access_log off; {folders} server {{ listen 127.0.0.1:{port}; {location} }} }}"
        )
        with start([nginx, "-c", config, "-e", "stderr"], port) as process:
            try:
                async with (
                    sdk_for("messages", f"http://127.0.0.1:{port}") as sdk,
                    sdk.messages.stream(**body("messages")) as events,
                ):
                    assert [await anext(events) for _ in range(3)][-1].delta.text == "a"
            finally:
                process.kill()
