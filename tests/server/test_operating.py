"""What an operator needs of the gateway: ids, refusals, headers, readiness and access to models."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import anthropic
import httpx
import openai
import pytest
import structlog.testing

import svir
from svir import Client, Completion, EventStream, Native
from svir.layers import Logging, Router, set_reply_header
from svir.server import Gateway, blocking_http_client
from svir.testing import FakeService
from tests.support import REQUEST, answer, served
from tests.support.gateway import PATHS, SDK_ERRORS, ask, body, gateway, sdk_for

KEYS = {"key": {"team": "maps"}}


def always(reply="Noon."):
    return FakeService(lambda request: reply)


@asynccontextmanager
async def caller_of(service, authenticate=KEYS, **options):
    transport = httpx.ASGITransport(Gateway(service, authenticate=authenticate, **options))
    headers = {"authorization": "Bearer key"}
    async with httpx.AsyncClient(
        transport=transport, base_url="http://gw", headers=headers
    ) as http:
        yield http


@pytest.fixture
def lines():
    with structlog.testing.capture_logs() as captured:
        yield captured


@pytest.mark.parametrize("stream", [True, False])
async def test_the_id_that_an_sdk_shows_finds_the_calls_lines_and_span(api, stream, telemetry):
    stack = Client(always(svir.ServerError()), telemetry.layers)
    async with gateway(stack) as url, sdk_for(api, url) as sdk:
        with pytest.raises(SDK_ERRORS) as caught:
            await ask(sdk, api, stream)
    id = caught.value.request_id
    assert caught.value.response.headers["x-svir-call-id"] == id
    assert {line["call_id"] for line in telemetry.lines} == {id}
    assert [span.attributes["svir.call_id"] for span in telemetry.spans] == [id]


async def test_the_vendors_request_id_wins_on_answers_and_errors():
    error = svir.BadRequestError(status=400, request_id="req_7")
    async with served(answer()) as (_, client), caller_of(client) as http:
        answered = await http.post("/messages", json=body("messages"))
    async with caller_of(always(error)) as http:
        refused = await http.post("/messages", json=body("messages"))
    assert refused.headers["request-id"] == refused.headers["x-request-id"] == "req_7"
    assert len({each.headers["x-svir-call-id"] for each in (answered, refused)}) == 2


@pytest.mark.parametrize(
    ("method", "path", "options", "status", "reason"),
    [
        ("POST", "/messages", {"headers": {"authorization": "hunter2"}}, 401, "invalid_api_key"),
        ("POST", "/messages", {"content": b'{"hunter2'}, 400, "invalid_data"),
        ("POST", "/messages", {"content": bytes(2000)}, 413, "request_too_large"),
        ("GET", "/messages", {}, 405, "method_not_allowed"),
        ("GET", "/v1beta/" + "x" * 900 + "?key=hunter2", {}, 404, "unknown_route"),
    ],
)
async def test_a_request_that_never_reached_the_stack_is_one_line(
    method, path, options, status, reason, lines
):
    async with caller_of(Client(always(), [Logging()]), max_body=1000) as http:
        reply = await http.request(method, path, **options)
    assert reply.status_code == status
    assert lines == [
        {
            "event": "request refused",
            "log_level": "warning",
            "call_id": reply.headers["x-svir-call-id"],
            "status": status,
            "path": path[:200],
            "reason": reason,
        }
    ]


async def test_a_rejection_by_the_stack_is_only_the_stacks_line(lines):
    async with caller_of(Client(Router({"other": always()}), [Logging()])) as http:
        assert (await http.post("/messages", json=body("messages"))).status_code == 404
    assert [line["event"] for line in lines] == ["call started", "call failed"]


async def test_a_405_names_the_methods_and_a_404_the_path_as_it_came():
    async with caller_of(always()) as http:
        assert (await http.put("/v1/health")).headers["allow"] == "GET, HEAD"
        assert (await http.get("/v1/responses")).headers["allow"] == "POST"
        assert "/v1x/files" in (await http.post("/v1x/files")).text


@pytest.mark.parametrize("reply", ["Noon.", svir.ServerError()])
@pytest.mark.parametrize("stream", [True, False])
async def test_overlapping_calls_each_get_the_headers_that_their_layers_set(reply, stream):
    @svir.layer
    async def label(request, inner):
        set_reply_header("X-Model", "first")
        await asyncio.sleep(0.01)
        set_reply_header("x-model", request.model)
        return await inner.call(request)

    async with caller_of(Client(always(reply), [label])) as http:
        bodies = [body("chat", model=f"m{number}", stream=stream) for number in range(10)]
        replies = await asyncio.gather(*(http.post(PATHS["chat"], json=each) for each in bodies))
    assert [each.headers.get_list("x-model") for each in replies] == [[b["model"]] for b in bodies]


@pytest.mark.parametrize(
    ("name", "value"),
    [("Content-Length", "1"), ("transfer-encoding", "x"), ("a b", "c"), ("a", "é"), ("a", "b\r\n")],
)
def test_a_header_that_would_break_the_reply_is_a_config_error(name, value):
    assert set_reply_header("x-fine", "outside a gateway") is None
    with pytest.raises(svir.ConfigError):
        set_reply_header(name, value)


async def ready_later():
    return True


@pytest.mark.parametrize(
    ("ready", "status"),
    [(None, 200), (ready_later, 200), (lambda: False, 503), (lambda: 1 / 0, 503)],
)
async def test_ready_needs_no_key(ready, status):
    async with caller_of(always(), {"other": {}}, ready=ready) as http:
        reply = await http.get("/ready")
    assert (reply.status_code, "x-svir-call-id" in reply.headers) == (status, True)


async def test_a_model_that_is_denied_looks_like_an_unknown_one():
    def may_use(context, model):
        return 1 / 0 if model == "broken" else (context["team"], model) != ("maps", "a/b:c")

    names = "a/b:c", "d/e:f"
    async with (
        caller_of(Router(dict.fromkeys(names, always())), may_use=may_use) as http,
        caller_of(Router({"d/e:f": always()})) as without,
    ):
        assert [each["id"] for each in (await http.get("/models")).json()["data"]] == ["d/e:f"]
        assert (await http.get("/v1/models/d%2Fe:f")).json()["id"] == "d/e:f"
        for send in (
            lambda http: http.get("/models/a/b:c"),
            lambda http: http.post("/messages", json=body("messages", model=" a/b:c\n")),
            lambda http: http.post("/responses", json=body("responses", model="a/b:c")),
            lambda http: http.post("/embeddings", json={"model": "a/b:c ", "input": "x"}),
        ):
            denied, unknown = await send(http), await send(without)
            assert (denied.status_code, denied.json()) == (404, unknown.json())
        broken = await http.post("/messages", json=body("messages", model="broken"))
        assert broken.status_code == 503


@pytest.mark.parametrize(
    ("error", "status", "said"),
    [
        (svir.AuthenticationError("The token has expired."), 401, "expired"),
        (svir.RejectedError("Slow down.", reason="rate_limit", retry_after=3), 429, "Slow down"),
        (OSError("No row for hunter2"), 503, "Try again"),
    ],
)
async def test_what_authenticate_raises_decides_the_status(error, status, said, caplog):
    def authenticate(key, headers):
        raise error

    async with caller_of(always(), authenticate) as http:
        reply = await http.get("/models", headers={"authorization": "Bearer hunter2"})
    assert (reply.status_code, said in reply.text) == (status, True)
    assert ("x-should-retry" in reply.headers) == (status == 401)
    assert ("in authenticate" in caplog.text, "hunter2" in caplog.text) == (status == 503, False)
    assert (reply.headers["x-svir-call-id"] in caplog.text) == (status == 503)


async def test_a_short_key_is_cut_out_of_a_message_only_as_a_whole_word():
    def authenticate(key, headers):
        raise svir.AuthenticationError(f"The token {key} has expired.")

    async with caller_of(always(), authenticate) as http:
        reply = await http.get("/models", headers={"authorization": "Bearer x"})
    assert reply.json()["error"]["message"] == "The token [key] has expired."


@pytest.mark.parametrize("error", [{"status": 529}, {"code": "overloaded_error"}])
async def test_an_overload_stays_an_overload(error, api):
    async with caller_of(always(svir.ServerError(**error))) as http:
        reply = await http.post(PATHS[api], json=body(api))
    assert (reply.status_code, "overloaded" in reply.text) == (529 if api == "messages" else 503, 1)


async def test_several_beta_headers_are_one_list():
    async with caller_of(service := always()) as http:
        betas = [("anthropic-beta", "one"), ("anthropic-beta", "two")]
        await http.post("/messages", json=body("messages"), headers=betas)
    assert service.requests[0].headers["anthropic-beta"] == "one,two"


@pytest.mark.parametrize("stream", [True, False])
async def test_what_the_gateway_drops_is_noted_when_a_layer_answers(stream, lines):
    done = Completion(parts=[Native("messages", {"type": "found"}), "Noon."], finish="stop")
    replay = svir.layer(lambda request, inner: asyncio.sleep(0, EventStream.of(done)))
    async with caller_of(Client(FakeService(), [Logging(), replay])) as http:
        await http.post(PATHS["chat"], json=body("chat", stream=stream, preset="x"))
    assert [line["what"] for line in lines if line["event"] == "dropped"] == ["preset", "found"]


async def test_a_long_name_is_not_logged_or_traced_whole(telemetry):
    request = REQUEST.replace(model="x" * 100_000, stop=["y" * 100_000], effort="z" * 100_000)
    await Client(always(), telemetry.layers).complete(request)
    assert len(str(telemetry.lines)) + len(telemetry.spans[0].to_json()) < 6000


def test_the_synchronous_sdks_stream_live_from_many_threads_with_their_variables():
    user, seen = contextvars.ContextVar("user"), threading.Event()

    class Echo:
        async def call(self, request):
            return await EventStream.start(self.events(user.get()))

        async def events(self, name):
            yield svir.Text(name)
            await asyncio.to_thread(seen.wait, 30)
            yield svir.Completed(answer(name))

    def chat(name):
        user.set(name)
        with sdk.chat.completions.create(**body("chat"), stream=True) as chunks:
            first = next(filter(None, (each.choices[0].delta.content for each in chunks)))
            seen.set()
            return first

    stack = Client(Router({"m": Echo()}))
    with openai.OpenAI(api_key="none", http_client=blocking_http_client(stack)) as sdk:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(chat, "abcd")) == list("abcd")
        assert sdk.models.retrieve("m").id == "m"
        assert sdk.responses.input_tokens.count(input="tide " * 8).input_tokens == 14
    user.set("e")
    with anthropic.Anthropic(api_key="none", http_client=blocking_http_client(stack)) as sdk:
        assert sdk.messages.create(**body("messages")).content[0].text == "e"
