"""The gateway's CPU time for a call beside TensorZero's and LiteLLM's, and its memory."""

import argparse
import asyncio
import json
import random
from contextlib import ExitStack
from pathlib import Path
from statistics import median, quantiles

import aiohttp
import psutil

from benchmarks.agent_turn import agent_turn
from benchmarks.compare import running, server
from benchmarks.gateways import GATEWAYS
from benchmarks.server import PIECE, allow_many_sockets

BASELINE, ROUNDS, AT_ONCE, OPEN_STREAMS = "TensorZero", 9, 8, 2000
HEADERS = {"authorization": "Bearer sk-key", "content-type": "application/json"}
SHORT = {"messages": [{"role": "user", "content": "Why are there two tides a day?"}]}
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
# Each is: the body, the upstream's "TOKENS:GAP_MS", and the calls in a sample.
WORK = {
    "A short answer, whole": (SHORT, "10:0", 400),
    "A paced answer, whole": (SHORT, "100:2", 40),
    "100 tokens in a burst": (SHORT | STREAM, "100:0", 160),
    "100 tokens, 2 ms apart": (SHORT | STREAM, "100:2", 40),
    "A 230 KB agent turn": (agent_turn().to_wire("chat") | STREAM, "100:0", 80),
}


class Running:
    def __init__(self, stack: ExitStack, name: str, upstream: str) -> None:
        models = {model for _, model, _ in WORK.values()}
        child = stack.enter_context(running("gateways", name, upstream, *models))
        ready = next(line for line in child.stdout if line.startswith("ready ")).split()
        self.name, self.process = name, psutil.Process(child.pid)
        self.url, self.prefix = ready[1].rstrip("/") + "/chat/completions", "".join(ready[2:])

    def cpu_seconds(self) -> float:
        """From the scheduler, whose count is finer than the usual ticks of 10 ms."""
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in threads) / 1e9

    async def cost(self, http: aiohttp.ClientSession, body: dict, model: str, calls: int) -> float:
        data = json.dumps(body | {"model": self.prefix + model}).encode()
        calls = calls // 5 if self.name == "LiteLLM" else calls
        left = iter(range(calls))

        async def caller() -> None:
            for _ in left:
                async with http.post(self.url, data=data) as reply:
                    text = await reply.text()
                if text.count(PIECE) != int(model.split(":")[0]):
                    raise AssertionError(f"{self.name} did not relay the answer: {text[:500]}")

        began = self.cpu_seconds()
        await asyncio.gather(*(caller() for _ in range(AT_ONCE)))
        return (self.cpu_seconds() - began) / calls

    async def memory(self, http: aiohttp.ClientSession) -> int:
        data = json.dumps(SHORT | STREAM | {"model": "100:1000"})
        replies = await asyncio.gather(
            *(http.post(self.url, data=data) for _ in range(OPEN_STREAMS))
        )
        await asyncio.sleep(3)
        assert {reply.status for reply in replies} == {200}
        resident = self.process.memory_info().rss
        for reply in replies:
            reply.close()
        return resident


async def measure(gateways: list[Running]) -> tuple[dict[str, dict[str, list[float]]], int]:
    runs = {each.name: {work: [] for work in WORK} for each in gateways}
    async with aiohttp.ClientSession(
        headers=HEADERS, connector=aiohttp.TCPConnector(limit=0)
    ) as http:
        for work in WORK:
            for number in range(ROUNDS + 1):
                for each in random.Random(number).sample(gateways, len(gateways)):
                    cost = await each.cost(http, *WORK[work])
                    runs[each.name][work] += [cost] if number else []  # The first warms it up.
        return runs, await gateways[0].memory(http)


def draw(shares: dict[str, dict[str, list[float]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure, names = Figure(figsize=(13, 2.6), layout="constrained"), list(shares)[::-1]
    colours = ["#1f6feb" if name.startswith("svir") else "#b0b7c0" for name in names]
    for axes, work in zip(figure.subplots(1, len(WORK), sharey=True), WORK, strict=True):
        values = [median(shares[name][work]) for name in names]
        axes.bar_label(axes.barh(names, values, color=colours), fmt="%.2f", padding=2)
        axes.set(title=work, xlim=(0, max(values) * 1.25), xticks=[])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("CPU time for a call as a share of TensorZero's. Shorter is better.")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--without", nargs="+", default=[], choices=["LiteLLM"])
    parser.add_argument("--chart", type=Path, help="where to save the chart")
    options = parser.parse_args()
    allow_many_sockets()
    with server() as upstream, ExitStack() as stack:
        names = [name for name in GATEWAYS if name not in options.without]
        runs, memory = asyncio.run(measure([Running(stack, name, upstream) for name in names]))
    shares = {
        name: {
            w: [a / b for a, b in zip(runs[name][w], runs[BASELINE][w], strict=True)] for w in WORK
        }
        for name in names
    }
    print(f"| Gateway | {' | '.join(WORK)} |\n{'|---' * (len(WORK) + 1)}|")
    for name in names:
        cells = [
            "{1:.2f} ({0:.2f} to {2:.2f})".format(*quantiles(s, method="inclusive"))
            for s in shares[name].values()
        ]
        if name == BASELINE:
            cells = [f"1 = {median(costs) * 1000:.2f} ms" for costs in runs[name].values()]
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"\nsvir holds {OPEN_STREAMS:,} open streams in {memory / 1e6:.0f} MB.")
    if options.chart:
        draw(shares, options.chart)


if __name__ == "__main__":
    main()
