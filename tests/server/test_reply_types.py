"""Whatever the upstream says, the reply fits the types of the caller's SDK."""

import pytest
from anthropic.types import ErrorResponse, Message, ModelInfo, RawMessageStreamEvent
from google.genai.types import GenerateContentResponse
from openai.types import Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

import svir
from svir import Completion, Request, ToolCall, ToolResult
from svir.layers import Router
from svir.server import http_client
from svir.testing import FakeService
from tests.support import answer, gemini_sdk, read, served
from tests.support.gateway import PATHS, body
from tests.support.gemini_sdk import events_in
from tests.support.replies import block, message

SCHEMAS = {
    "chat": (TypeAdapter(ChatCompletion), TypeAdapter(ChatCompletionChunk)),
    "messages": (TypeAdapter(Message), TypeAdapter(RawMessageStreamEvent)),
    "responses": (TypeAdapter(Response), TypeAdapter(ResponseStreamEvent)),
    "gemini": (TypeAdapter(GenerateContentResponse),) * 2,
}
CLEAN_ENDS = '"stop"', '"end_turn"', '"status":"completed","model"', '"STOP"'
URL = "http://gateway.invalid"

each_way = pytest.mark.parametrize("stream", [True, False])
each_caller = pytest.mark.parametrize("caller", SCHEMAS)


async def post(http, caller, stream, request=None):
    wire = (request or Request("m").user("Hi")).to_wire(caller)
    if caller == "gemini":
        return await gemini_sdk.post(http, stream, wire)
    return await http.post(URL + PATHS[caller], json=wire | {"stream": stream})


@each_way
@each_caller
async def test_any_finish_is_one_that_the_sdk_knows_and_only_a_clean_one_looks_clean(
    caller, stream
):
    raws = [None, "MALFORMED_FUNCTION_CALL", "pause_turn", "steered", "stop", "CONTINUATION", "new"]
    answers = [answer(finish="other", raw_finish=raw) for raw in raws]
    answers += [answer(finish=each) for each in ("length", "content_filter", "stop")]
    async with http_client(FakeService(*answers)) as http:
        for done in answers:
            reply = await post(http, caller, stream)
            for event in events_in(reply):
                SCHEMAS[caller][stream].validate_python(event)
            assert any(each in reply.text for each in CLEAN_ENDS) == (done.finish == "stop") or (
                f'"native_finish_reason":"{done.raw_finish}"' in reply.text
            )
            assert "CONTINUATION" not in reply.text or caller == "chat"


FAILURES = [
    svir.BadRequestError(status=413),
    svir.ContentFilterError(),
    svir.RateLimitedError(),
    svir.RejectedError("Over budget.", reason="spend_limit", retry_after=5),
    svir.ServerError(status=529),
    svir.TimedOutError(),
    svir.TransportError(),
]


@pytest.mark.parametrize("error", FAILURES, ids=lambda error: type(error).__name__)
async def test_an_error_has_a_type_and_a_code_that_the_sdk_knows(error):
    async with http_client(FakeService(error, ["a", error], ["a", error])) as http:
        ErrorResponse.model_validate((await post(http, "messages", False)).json())
        ErrorResponse.model_validate(events_in(await post(http, "messages", True))[-1])
        for event in events_in(await post(http, "responses", True)):
            SCHEMAS["responses"][True].validate_python(event)
    assert event["type"] == "response.failed"


async def test_a_listed_model_fits_both_sdks():
    async with http_client(Router({"m": FakeService()})) as http:
        [listed] = (await http.get(f"{URL}/v1/models")).json()["data"]
    assert Model.model_validate(listed).id == ModelInfo.model_validate(listed).id == "m"


async def test_message_start_has_the_input_tokens_that_the_upstream_began_with():
    reply = message(*block(0, {"type": "text"}, {"text": "Noon."}))
    reply = reply.replace(b'"input_tokens": 9', b'"input_tokens": 9, "cache_read_input_tokens": 70')
    async with served(reply, api="messages") as (_, stack), http_client(stack) as http:
        sent = await http.post(URL + PATHS["messages"], json=body("messages", stream=True))
    usage = events_in(sent)[0]["message"]["usage"]
    assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (9, 70)


@each_way
@each_caller
async def test_a_call_never_has_an_id_that_its_conversation_has_already(caller, stream):
    def calling(*ids):
        calls = [ToolCall(id=id, name="tide", arguments="{}") for id in ids]
        return Completion(parts=calls, finish="tool_calls")

    old = "tide_0"
    called = {"role": "model", "parts": [{"functionCall": {"id": old, "name": "tide"}}]}
    request = Request.from_wire("gemini", {"model": "m", "contents": [called]})
    request = request.tool_results([ToolResult(call_id=old, content="Again.")])
    async with http_client(FakeService(calling(old, "fresh", "fresh"))) as http:
        reply = await post(http, caller, stream, request)
    _, done = await read(reply.content, api=caller)
    first, second, third = (each.id for each in done.calls)
    assert second == "fresh" and len({old, first, second, third}) == 4
