"""Serves `gateway.py` on loopback with a new key, and prints a call to try.

Usage: python examples/try_gateway.py [URL MODEL]. With no URL, the upstream is scripted.
"""

import argparse
import asyncio
import json
import os
import secrets
import socket
import tempfile
from contextlib import suppress

import uvicorn

from svir import Completion, Usage
from svir.testing import FakeServer

WORDS = ["The Moon", " pulls up", " a bulge", " on each side", " of the Earth."]
DONE = Completion(parts=["".join(WORDS)], finish="stop", usage=Usage(input=12, output=11))


async def main(url: str | None, model: str, port: int) -> None:
    key = secrets.token_urlsafe(12)
    scratch = tempfile.TemporaryDirectory()
    os.environ.setdefault("SPENDING_FILE", f"{scratch.name}/spending.db")
    async with FakeServer(lambda request: [*WORDS, DONE]) as scripted:
        os.environ.update(SVIR_URL=url or scripted.url, SVIR_MODEL=model)
        os.environ["TEAM_KEYS"] = json.dumps({key: "maps"})
        with scratch, socket.create_server(("127.0.0.1", port)) as listener:
            address = f"http://127.0.0.1:{listener.getsockname()[1]}/v1/chat/completions"
            turns = [{"role": "user", "content": "Why two tides a day?"}]
            body = json.dumps({"model": "smart", "stream": True, "messages": turns})
            print(f"curl -N {address} -H 'authorization: Bearer {key}' -d '{body}'", flush=True)
            await uvicorn.Server(uvicorn.Config("gateway:app", ws="none")).serve([listener])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?", default=os.getenv("SVIR_URL"))
    parser.add_argument("model", nargs="?", default=os.getenv("SVIR_MODEL"))
    parser.add_argument("--port", type=int, default=8080)
    options = parser.parse_args()
    if options.url and not options.model:
        parser.error("Give the model's name after the URL.")
    with suppress(KeyboardInterrupt):
        asyncio.run(main(options.url, options.model or "scripted", options.port))
