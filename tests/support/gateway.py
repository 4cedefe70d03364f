"""A gateway on a real socket, and each official SDK's way of calling it."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import anthropic
import openai
import uvicorn
from openai.lib.streaming.chat import ChatCompletionStreamState

from svir.server import Gateway
from tests.support import eventually

HI = [{"role": "user", "content": "Hi"}]
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
SDK_ERRORS = (openai.APIError, anthropic.APIError)


def body(api, turns=HI, **members):
    limit = {"max_tokens": 2000} if api == "messages" else {}
    return {"model": "m", "input" if api == "responses" else "messages": turns, **limit, **members}


@asynccontextmanager
async def serving(app):
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        task = asyncio.create_task(server.serve([listener]))
        await eventually(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task


def gateway(service, **options):
    return serving(Gateway(service, **{"authenticate": {"key": {"team": "maps"}}} | options))


def sdk_for(api, url="http://gateway.invalid", **options):
    options = {"api_key": "key", "max_retries": 0, "timeout": 30} | options
    if api == "messages":
        return anthropic.AsyncAnthropic(base_url=url, **options)
    return openai.AsyncOpenAI(base_url=f"{url}/v1", **options)


async def ask(sdk, api, stream, turns=HI, **members):
    """The SDK's final object as JSON, put together by its own helper if it was streamed."""
    arguments = body(api, turns, **members)
    if api == "chat" and stream:
        state = ChatCompletionStreamState()
        usage = {"stream_options": {"include_usage": True}}
        async for chunk in await sdk.chat.completions.create(**arguments, stream=True, **usage):
            state.handle_chunk(chunk)
        final = state.current_completion_snapshot
    elif api == "chat":
        final = await sdk.chat.completions.create(**arguments)
    elif not stream:
        final = await getattr(sdk, api).create(**arguments)
    elif api == "messages":
        async with sdk.messages.stream(**arguments) as events:
            final = await events.get_final_message()
    else:
        async with sdk.responses.stream(**arguments) as events:
            final = [event async for event in events][-1].response
    return json.loads(final.model_dump_json(exclude_unset=True, by_alias=True, warnings=False))


def from_chat(reply):
    [choice], usage = reply["choices"], reply.get("usage")
    said = choice["message"]
    calls = [
        (c["id"], *(c["function"][k] for k in ("name", "arguments")))
        for c in said.get("tool_calls") or ()
    ]
    return {
        "finish": "refusal" if said.get("refusal") else choice["finish_reason"],
        "text": (said.get("content") or "") + (said.get("refusal") or ""),
        "reasoning": said.get("reasoning_content", "") + said.get("reasoning", ""),
        "calls": calls,
        "usage": usage and {"input": usage["prompt_tokens"], "output": usage["completion_tokens"]},
    }


def from_messages(reply):
    blocks, usage = reply["content"], reply["usage"]
    tokens_in = sum(usage[f"{n}input_tokens"] for n in ("", "cache_read_", "cache_creation_"))
    uses = [each for each in blocks if each["type"] == "tool_use"]
    return {
        "finish": reply["stop_reason"],
        "text": "".join(each.get("text", "") for each in blocks),
        "reasoning": "".join(each.get("thinking", "") for each in blocks),
        "calls": [(each["id"], each["name"], json.dumps(each["input"])) for each in uses],
        "usage": {"input": tokens_in, "output": usage["output_tokens"]},
    }


def from_responses(reply):
    def parts(kind):
        items = [each for each in reply["output"] if each["type"] == kind]
        return [p for each in items for p in each.get("summary", []) + (each.get("content") or [])]

    usage, calls = (
        reply["usage"],
        [each for each in reply["output"] if each["type"] == "function_call"],
    )
    refused = any(each["type"] == "refusal" for each in parts("message"))
    usual = "refusal" if refused else "tool_calls" if calls else "stop"
    return {
        "finish": (reply["incomplete_details"] or {}).get("reason", usual),
        "text": "".join(each.get("text") or each["refusal"] for each in parts("message")),
        "reasoning": "".join(each["text"] for each in parts("reasoning")),
        "calls": [(each["call_id"], each["name"], each["arguments"]) for each in calls],
        "usage": usage and {"input": usage["input_tokens"], "output": usage["output_tokens"]},
    }


READERS = {"chat": from_chat, "messages": from_messages, "responses": from_responses}
