"""Google's SDK against a gateway, and Gemini's routes without it."""

import json
from contextlib import asynccontextmanager

import httpx
from google import genai
from google.genai import types

HELLO = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
KEY = {"x-goog-api-key": "key"}


@asynccontextmanager
async def google_sdk(url, key="key", **options):
    """On httpx, since the SDK's own subclass of aiohttp's session raises a warning."""
    with httpx.Client(verify=False) as blocking:
        async with httpx.AsyncClient(verify=False) as http:
            clients = {"httpx_client": blocking, "httpx_async_client": http}
            options = types.HttpOptions(base_url=url, **clients, **options)
            yield genai.Client(api_key=key, http_options=options)


def path_of(stream, model="m"):
    return (
        f"/v1beta/models/{model}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"
    )


async def post(http, stream, body=HELLO):
    return await http.post(f"http://gateway.invalid{path_of(stream)}", json=body, headers=KEY)


def events_in(reply):
    """The JSON of each event of a stream, or of the whole reply, in any API."""
    lines = [line[6:] for line in reply.text.split("\n") if line.startswith("data: {")]
    return [json.loads(each) for each in lines or [reply.text]]


def parts_in(reply):
    return [part for each in events_in(reply) for part in each["candidates"][0]["content"]["parts"]]
