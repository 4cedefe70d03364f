"""A mock vendor, for tests of what svir sends to each model and how it reads the answer."""

import json
from contextlib import asynccontextmanager, contextmanager

import httpx

from svir import Request
from svir.layers import on_note
from tests.support import ALL_CLIENTS, chat, delta, mock_http, sse
from tests.support.replies import (
    block,
    candidate,
    content_block,
    conversed,
    item,
    message,
    response,
)

LOCAL = "https://mock.invalid"
OPENAI, ANTHROPIC = "https://api.openai.com", "https://api.anthropic.com"
DEEPSEEK, MISTRAL = "https://api.deepseek.com", "https://api.mistral.ai"
KIMI, OPENROUTER = "https://api.moonshot.ai", "https://openrouter.ai/api/v1"
VERTEX = "https://aiplatform.googleapis.com/v1/projects/p/locations/global"

USER = {"role": "user", "content": "Tide?"}
PORT = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
MARK = {"cache_control": {"type": "ephemeral"}}


def saying(api, *pieces):
    """A reply of this API whose text comes in these pieces."""
    if api == "chat":
        return chat(*(delta(content=piece) for piece in pieces))
    if api == "messages":
        return message(*block(0, {"type": "text"}, *({"text": piece} for piece in pieces)))
    if api == "responses":
        return response(*item(0, {"type": "message"}, *(("output_text", p) for p in pieces)))
    if api == "gemini":
        return sse(*(candidate({"text": piece}) for piece in pieces), candidate(finish="STOP"))
    return conversed(*content_block(0, *({"text": piece} for piece in pieces)))


def refusal(said, status=400):
    return httpx.Response(status, json={"error": {"message": said}})


@asynccontextmanager
async def vendor(api, url=LOCAL, answer=None, **options):
    """A client and the HTTP requests that it makes. `answer(body)` gives a reply, or None."""
    requests = []

    def handle(request):
        request.json = json.loads(request.content)
        requests.append(request)
        reply = (answer and answer(request.json)) or saying(api, "Noon.")
        return httpx.Response(200, content=reply) if isinstance(reply, bytes) else reply

    async with mock_http(handle) as http, ALL_CLIENTS[api](url, http=http, **options) as client:
        yield client, requests


@contextmanager
def adjusted():
    """A set that gets each name in the "adjusted" notes."""
    names = set()

    def listen(event, fields):
        names.update(fields["what"].split(", ") if event == "adjusted" else ())

    with on_note(listen):
        yield names


def ask(model, **settings):
    return Request(model, **settings).user("Tide?")


def from_caller(api, model, *turns, **fields):
    """The request of a caller of this API."""
    name = "input" if api == "responses" else "messages"
    return Request.from_wire(api, {"model": model, name: list(turns or [USER]), **fields})


def at(value, path):
    """The value at a dotted path, or None."""
    for name in path.split("."):
        if isinstance(value, list):
            value = value[int(name)]
        elif value is not None:
            value = value.get(name)
    return value
