"""Serves the company's gateway on loopback with a new key, and prints a call to try.

Usage: python -m examples.company [URL MODEL]. With no URL, the upstream is scripted.
"""

import argparse
import asyncio
import json
import os
import socket
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn

from svir import Completion, Usage
from svir.testing import FakeServer

from .admin import new_key
from .app import app
from .telemetry import log_as_json

WORDS = ["The Moon", " pulls up", " a bulge", " on each side", " of the Earth."]
DONE = Completion(parts=["".join(WORDS)], finish="stop", usage=Usage(input=12, output=11))


async def main(urls: str | None, model: str, port: int) -> None:
    stdout = sys.stdout  # It gets only the call to try, so the log goes to stderr.
    async with FakeServer(lambda request: [*WORDS, DONE]) as scripted:
        with (
            TemporaryDirectory(prefix="gateway-") as folder,
            socket.create_server(("127.0.0.1", port)) as listener,
            redirect_stdout(sys.stderr),
        ):
            os.environ.update(COMPANY_FOLDER=folder, SVIR_MODEL=model)
            write_files(Path(folder), (urls or scripted.url).split(","))
            log_as_json()
            key = new_key("trial", "maps")
            print(f"Edit the keys, teams and replicas in {folder} while it runs.")
            print(call_to_try(listener.getsockname()[1], key), file=stdout, flush=True)
            await uvicorn.Server(uvicorn.Config(app, ws="none")).serve([listener])


def write_files(folder: Path, urls: list[str]) -> None:
    replicas = {f"gpu-{number}": url for number, url in enumerate(urls, 1)}
    (folder / "replicas.json").write_text(json.dumps(replicas, indent=2))
    (folder / "teams.json").write_text(json.dumps({"maps": {"usd": 500}}, indent=2))


def call_to_try(port: int, key: str) -> str:
    turns = [{"role": "user", "content": "Why two tides a day?"}]
    body = json.dumps({"model": "smart", "stream": True, "messages": turns})
    address = f"http://127.0.0.1:{port}/v1/chat/completions"
    return f"curl -N {address} -H 'authorization: Bearer {key}' -d '{body}'"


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
