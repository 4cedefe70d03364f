"""A two-turn conversation, streamed through the standard layers.

It talks to SVIR_URL and SVIR_MODEL (with SVIR_API_KEY, if the server wants one) when they are set,
and otherwise to a scripted server that fails once.
"""

import asyncio
import os
import sys

import svir
from svir import Client, Completed, EventStream, Request, Service, Text
from svir.layers import standard
from svir.testing import FakeServer

QUESTIONS = ["Why are there two tides a day?", "And would the Moon have tides?"]


@svir.layer
async def end_the_line(request: Request, inner: Service) -> EventStream:
    """Print a newline after the answer. Inner layers end first, so it precedes Logging's line."""
    stream = await inner.call(request)
    stream.on_end(lambda outcome: print(flush=True))
    return stream


async def converse(url: str, model: str) -> None:
    request = Request(model, system="Answer in one sentence.", max_tokens=200)
    layers = standard(per_call=[end_the_line])
    async with Client.openai(url, api_key=os.getenv("SVIR_API_KEY"), layers=layers) as client:
        for question in QUESTIONS:
            print(f"\n> {question}", flush=True)
            request = request.user(question)
            async with client.stream(request) as stream:
                async for event in stream:
                    match event:
                        case Text(piece):
                            print(piece, end="", flush=True)
                        case Completed(done):
                            request = request.assistant(done)


async def main() -> None:
    url, model = os.getenv("SVIR_URL", "").strip(), os.getenv("SVIR_MODEL", "").strip()
    if url and model:
        await converse(url, model)
    elif url or model:
        sys.exit("Set both SVIR_URL and SVIR_MODEL, or neither.")
    else:
        print("SVIR_URL and SVIR_MODEL are not set, so these answers are scripted.")
        print("The server fails once: watch for the retry.")
        first = slowly("The Moon raises one bulge of water on each side of the Earth.")
        second = slowly("It has them in its rock, which the Earth flexes by some centimetres.")
        async with FakeServer(503, first, second) as server:
            await converse(server.url, "scripted")


def slowly(answer: str) -> list[str | float]:
    return [step for word in answer.split() for step in (word + " ", 0.03)]


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except svir.Error as error:
        sys.exit(f"\n{error.kind}: {error}")
