"""What a token costs on Gemini and on Bedrock, beside Chat Completions and the vendors' SDKs."""

import asyncio
import tempfile
from contextlib import redirect_stderr
from functools import partial

import boto3
from google import genai

from benchmarks.compare import server
from benchmarks.contenders import PROMPT, Ask, with_svir
from benchmarks.money import ratio
from benchmarks.server import PIECE

ROUNDS = 15
WORK = {"2,000 tokens in a burst": (2000, 0), "100 tokens, 5 ms apart": (100, 5)}


def with_google_genai(url: str) -> Ask:
    client = genai.Client(api_key="key", http_options={"base_url": url}).aio

    async def ask(model: str) -> str:
        chunks = await client.models.generate_content_stream(model=model, contents=PROMPT)
        return "".join([chunk.text or "" async for chunk in chunks])

    return ask


def with_boto3(url: str) -> Ask:
    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "key"}
    client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)

    async def ask(model: str) -> str:  # It blocks, which spares it the cost of a loop.
        messages = [{"role": "user", "content": [{"text": PROMPT}]}]
        events = client.converse_stream(modelId=model, messages=messages)["stream"]
        deltas = (each["contentBlockDelta"] for each in events if "contentBlockDelta" in each)
        return "".join(each["delta"]["text"] for each in deltas)

    return ask


async def checked(ask: Ask, tokens: int, gap: int) -> None:
    if await ask(f"{tokens}:{gap}") != PIECE * tokens:
        raise AssertionError("A contender did not get the whole answer.")


async def measure(url: str) -> None:
    for api, sdk in (("gemini", with_google_genai(url)), ("bedrock", with_boto3(url))):
        for engine in ("httpx", "aiohttp"):
            ours = with_svir(url, engine, api=api)
            cells = [
                await ratio(
                    partial(checked, ours, *work), partial(checked, other, *work), 2, ROUNDS
                )
                for other in (with_svir(url, engine), sdk)
                for work in WORK.values()
            ]
            print(f"| {api.title()}, {engine} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    titles = [f"Of {other}: {work}" for other in ("Chat", "the SDK") for work in WORK]
    print(f"| API | {' | '.join(titles)} |\n{'|---' * 5}|")
    with server() as url, tempfile.TemporaryFile("w") as log, redirect_stderr(log):
        asyncio.run(measure(url))


if __name__ == "__main__":
    main()
