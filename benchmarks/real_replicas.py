"""Times the first token on real replicas, with PromptPrefix and with no key.

Give it the URLs of two or more servers that you run, with the same model and a prefix cache. It
holds one conversation at a time, since Ollama caches only its latest prompt by default.
"""

import argparse
import asyncio
import random
import time
from contextlib import AsyncExitStack
from statistics import mean, median

from svir import Client, Request
from svir.layers import Balance, PromptPrefix

CONVERSATIONS = 10


def tide_table(chance: random.Random) -> str:
    """Make up a document that no server has cached, in this run or an earlier one."""
    return " ".join(
        f"Port {chance.randrange(100, 1000)} has high tide at {chance.randrange(24)} o'clock."
        for _ in range(6)
    )


async def first_token_times(client: Client, model: str) -> list[float]:
    """Return the seconds to the first token of each conversation's second turn."""
    chance, times = random.Random(), []
    for _ in range(CONVERSATIONS):
        request = Request(model, max_tokens=2).user(tide_table(chance), "Which is first?")
        request = request.assistant(await client.complete(request)).user("Which is next?")
        began = time.perf_counter()
        async with client.stream(request) as stream:
            times.append(time.perf_counter() - began)
            await stream.completion()
    return times


async def compare(urls: list[str], model: str) -> None:
    print("| Key | Median | Mean | Slowest |\n|---|---|---|---|")
    async with AsyncExitStack() as stack:
        replicas = [await stack.enter_async_context(Client.openai(url)) for url in urls]
        for key in (None, PromptPrefix()):
            times = await first_token_times(Client(Balance(replicas, key=key)), model)
            print(f"| {key} | {median(times):.2f} s | {mean(times):.2f} s | {max(times):.2f} s |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs="+")
    parser.add_argument("--model", default="smollm2")
    arguments = parser.parse_args()
    asyncio.run(compare(arguments.urls, arguments.model))


if __name__ == "__main__":
    main()
