"""What a stream costs among 500 and among 5,000, and what an open one holds, over TLS too."""

import asyncio
import json
import os
import sys
import tempfile
import time
from statistics import median

import trustme

from benchmarks.compare import running, server
from benchmarks.server import PIECE, allow_many_sockets
from benchmarks.worker import peak_memory
from svir import Client, Request
from svir.layers import standard

TOKENS = 20
ROUNDS = 3


async def measure(url: str, engine: str, count: int) -> None:
    allow_many_sockets()
    client = Client.openai(url, engine=engine, layers=standard())
    await client.complete(Request("1:0"))
    began = time.process_time()
    streams = await asyncio.gather(*(client.stream(Request(f"{TOKENS}:100")) for _ in range(count)))
    answers = await asyncio.gather(*(stream.completion() for stream in streams))
    if {done.text for done in answers} != {PIECE * TOKENS}:
        raise AssertionError("A stream did not get the whole answer.")
    print(json.dumps({"cpu": (time.process_time() - began) / count}), flush=True)
    os._exit(0)


async def hold(url: str, engine: str, count: int) -> None:
    """Streams that are opened fifty at a time, as traffic opens them, and then stay open."""
    allow_many_sockets()
    client = Client.openai(url, engine=engine, layers=standard())
    await client.complete(Request("1:0"))
    before, streams = peak_memory(), []
    while len(streams) < count:
        streams += await asyncio.gather(*(client.stream(Request("2:60000")) for _ in range(50)))
    print(json.dumps({"memory": (peak_memory() - before) / count}), flush=True)
    os._exit(0)


def figures(work: str, url: str, engine: str, count: int) -> dict[str, float]:
    with running("scale", work, url, engine, count) as process:
        return json.loads(process.stdout.readline())


def main() -> None:
    print("| Engine | CPU a stream, of 500 | Of 5,000 | Ratio | Memory a stream | Over TLS |")
    print("|---" * 6 + "|")
    authority = trustme.CA()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SSL_CERT_FILE"], pem = f"{folder}/ca.pem", f"{folder}/server.pem"
        authority.cert_pem.write_to_path(os.environ["SSL_CERT_FILE"])
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        with server() as url, server(pem) as secure:
            for engine in ("httpx", "aiohttp"):
                few, many = (
                    median(figures("cpu", url, engine, n)["cpu"] for _ in range(ROUNDS)) * 1000
                    for n in (500, 5000)
                )
                held = (figures("hold", each, engine, 3000)["memory"] for each in (url, secure))
                memory = " | ".join(f"{each / 1000:.0f} KB" for each in held)
                print(f"| {engine} | {few:.1f} ms | {many:.1f} ms | {many / few:.2f} | {memory} |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        work = {"cpu": measure, "hold": hold}[sys.argv[1]]
        asyncio.run(work(sys.argv[2], sys.argv[3], int(sys.argv[4])))
    else:
        main()
