"""Draws the four gauges through a burst of calls and a replica's outage, from a real Prometheus."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.scraped import Points, ScrapedGateway, parse_options, scraped_gateway
from svir.testing import FakeServer

SECONDS, BURST, OUTAGE = 120, (15, 27), (52, 82)
SLOTS_FOR_EACH_WORKER = 16
# For each team: its calls a second, at so many seconds into the run.
TEAMS: dict[str, Callable[[float], float]] = {
    "maps": lambda at: 5,
    "agents": lambda at: 14 if BURST[0] < at < BURST[1] else 2,
}
PANELS = {
    "Calls": ["sum(svir_streams_open)", "sum(svir_calls_waiting)"],
    "Replicas, counted by each worker": ["sum(svir_members_aside)", "sum(svir_circuits_open)"],
}


async def measure(prometheus: str) -> dict[str, Points]:
    gateway: ScrapedGateway
    results: Counter[tuple[str, str]] = Counter()

    def reply(has_outage: bool, request: object) -> int | list[str | float]:
        if has_outage and OUTAGE[0] < gateway.seconds < OUTAGE[1]:
            return 500
        return ["At", random.uniform(2, 3), " noon."]

    async def call(team: str) -> None:
        answer = await gateway.call(team, f"{random.random()} When is high tide?")
        results[team, "answered" if answer.text.endswith("[DONE]\n\n") else "failed"] += 1

    async def call_steadily(team: str) -> None:
        while gateway.seconds < SECONDS:
            calls.create_task(call(team))
            await asyncio.sleep(1 / TEAMS[team](gateway.seconds))

    slots = str(SLOTS_FOR_EACH_WORKER)
    async with (
        FakeServer(partial(reply, False)) as steady,
        FakeServer(partial(reply, True)) as failing,
        scraped_gateway(prometheus, [steady.url, failing.url], TEAMS, GPU_SLOTS=slots) as gateway,
    ):
        async with asyncio.TaskGroup() as calls:
            for team in TEAMS:
                calls.create_task(call_steadily(team))
        for (team, result), count in sorted(results.items()):
            print(f"{team}: {count} calls {result}")
        queries = [query for panel in PANELS.values() for query in panel]
        return {query: (await gateway.series(query))[0][1] for query in queries}


def draw(series: dict[str, Points], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(9, 4.8), layout="constrained")
    top, bottom = panels = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    for axes, (label, queries) in zip(panels, PANELS.items(), strict=True):
        for query, style in zip(queries, ("-", "--"), strict=True):
            axes.step(*zip(*series[query], strict=True), style, where="post", label=query)
        for span in (BURST, OUTAGE):
            axes.axvspan(*span, color="0.93", zorder=0)
        axes.set_title(label, loc="left", fontsize="medium")
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.legend(frameon=False, loc="upper right" if axes is top else "upper left")
        axes.spines[["top", "right"]].set_visible(False)
    top.margins(y=0.15)
    for span, text in ((BURST, "A burst"), (OUTAGE, "One of two replicas fails")):
        top.text(
            sum(span) / 2, 0.98, text, ha="center", va="top", transform=top.get_xaxis_transform()
        )
    top.set_ylim(bottom=-2)
    bottom.set(xlabel="Seconds", xlim=(0, SECONDS))
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    options = parse_options(__doc__)
    draw(asyncio.run(measure(options.prometheus)), options.chart)
