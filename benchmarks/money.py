"""What counting money adds to a call, and what embedding costs beside the openai SDK."""

import asyncio
import random
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import redirect_stderr
from functools import partial
from statistics import quantiles

import openai

from benchmarks.compare import server
from svir import Client, Request
from svir.layers import Prices, SpendLimit, standard

Work = Callable[[], Awaitable[object]]

TEXTS = [f"The tide at port number {number} is high at noon." for number in range(2048)]


async def ratio(ours: Work, baseline: Work, repeats: int, rounds: int) -> str:
    async def cpu_seconds(work: Work) -> float:
        began = time.process_time()
        for _ in range(repeats):
            await work()
        return time.process_time() - began

    ratios = []
    for number in range(rounds + 1):
        seconds = {
            each: await cpu_seconds(each)
            for each in random.Random(number).sample([ours, baseline], 2)
        }
        ratios.append(seconds[ours] / seconds[baseline])
    return "{1:.2f} ({0:.2f} to {2:.2f})".format(*quantiles(ratios[1:]))


async def measure(url: str, engine: str) -> str:
    prices = Prices()
    layers = standard(
        labels=lambda request: request.context,
        prices=prices,
        per_call=[SpendLimit(10**6, key=lambda r: r.context["team"], prices=prices)],
    )
    async with (
        Client.openai(url, engine=engine) as bare,
        openai.AsyncOpenAI(base_url=url, api_key="key") as sdk,
    ):
        plain, cells = bare.with_layers(*standard()), []
        for tokens, repeats in ((10, 50), (2000, 3)):
            # The caller names a model that genai-prices lists, and the server is told its work.
            work = {"model": f"{tokens}:0"}
            request = Request("gpt-5", extra=work, context={"team": "maps"}).user("Why?")
            calls = (partial(each.complete, request) for each in (bare.with_layers(*layers), plain))
            cells.append(await ratio(*calls, repeats, 41))
        theirs = partial(sdk.embeddings.create, model="m", input=TEXTS)
        cells.append(await ratio(partial(plain.embed, "m", TEXTS), theirs, 1, 9))
    return f"| {engine} | {' | '.join(cells)} |"


def main() -> None:
    print("| Engine | A ten-token call | 2,000 tokens | Embedding |\n|---|---|---|---|")
    with server() as url, tempfile.TemporaryFile("w") as log, redirect_stderr(log):
        for engine in ("httpx", "aiohttp"):
            print(asyncio.run(measure(url, engine)))


if __name__ == "__main__":
    main()
