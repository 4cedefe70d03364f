"""Run by `scripts/check-release`, beside copies of the examples, with svir and one extra alone."""

import asyncio
import shlex
import subprocess
import sys
from pathlib import Path

import httpx

import svir
from svir import Client, Request, Usage, layers
from svir.server import Gateway
from svir.testing import FakeServer

ANSWER = "each side of the Earth"
PYTHON = [sys.executable, "-W", "error"]


def plain():
    package = Path(svir.__file__).parent
    assert (package / "py.typed").exists(), "py.typed is missing"
    size = sum(each.stat().st_size for each in package.parent.rglob("*") if each.is_file())
    print(f"{size / 1e6:.2f} MB with its dependencies; ", end="")
    assert size < 5e6, "That is over 5 MB."


def aiohttp():
    asyncio.run(through_the_gateway(Client.openai, engine="aiohttp"))


def aws():
    from botocore.credentials import Credentials

    signing = {"region": "eu-west-1", "credentials": Credentials("id", "secret")}
    asyncio.run(through_the_gateway(Client.bedrock, **signing))


def prices():
    charge = svir.Charge(provider="openai", model="gpt-5", usage=Usage(input=1000, output=1000))
    assert 0 < layers.Prices(default=layers.Price(0, 0)).cost(charge) < 1


def redis():
    assert layers.RedisStore("redis://127.0.0.1")


def server():
    command = [*PYTHON, "-m", "company", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, **pipes) as gateway:
        try:
            _, _, url, _, header, _, body = shlex.split(gateway.stdout.readline())
            headers = dict([header.split(": ")])
            reply = httpx.post(url, headers=headers, content=body, timeout=60, trust_env=False)
            assert "[DONE]" in reply.text, reply.text
        finally:
            gateway.kill()


async def through_the_gateway(connect, **options):
    async with (
        FakeServer(ANSWER) as upstream,
        connect(upstream.url, **options) as stack,
        httpx.AsyncClient(transport=httpx.ASGITransport(Gateway(stack, authenticate=None))) as http,
        Client.anthropic("http://gateway.invalid", http=http) as caller,
    ):
        assert (await caller.complete(Request("m").user("Why?"))).text == ANSWER


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    assert ANSWER in subprocess.check_output(
        [*PYTHON, "quickstart.py"], stderr=subprocess.STDOUT, text=True
    )
    asyncio.run(through_the_gateway(Client.gemini))
    print("the quick start and the gateway ran")
