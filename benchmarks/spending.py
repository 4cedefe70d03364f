"""Three teams call the example gateway, a real Prometheus scrapes it, and its answer is drawn."""

import asyncio
import random
from pathlib import Path

from benchmarks.scraped import Points, parse_options, scraped_gateway
from svir import Completion, Usage
from svir.testing import FakeServer

QUERY = "sum by (team) (rate(svir_cost_total[20s])) * 3600"
SECONDS = 100
# For each team: its calls a second, at so many seconds into the run.
TEAMS = {
    "maps": lambda at: 2,
    "search": lambda at: 0.5 + at / 30,
    "agents": lambda at: 6 if 40 < at < 70 else 0.5,
}


def reply(request: object) -> Completion:
    usage = Usage(input=random.randint(6000, 12_000), output=random.randint(200, 900))
    return Completion(parts=["Noon."], finish="stop", usage=usage)


async def measure(prometheus: str) -> dict[str, Points]:
    async def call_steadily(team: str) -> None:
        while (at := gateway.seconds) < SECONDS:
            (await gateway.call(team, "When is high tide?")).raise_for_status()
            await asyncio.sleep(1 / TEAMS[team](at))

    async with (
        FakeServer(reply) as upstream,
        scraped_gateway(prometheus, [upstream.url], TEAMS) as gateway,
    ):
        await asyncio.gather(*map(call_steadily, TEAMS))
        return {labels["team"]: points for labels, points in await gateway.series(QUERY, start=25)}


def draw(series: dict[str, Points], path: Path) -> None:
    from matplotlib.figure import Figure

    axes = (figure := Figure(figsize=(9, 3.4), layout="constrained")).subplots()
    for team, points in series.items():
        axes.plot(*zip(*points, strict=True), label=team)
    axes.set(title=QUERY, xlabel="Seconds", ylabel="Dollars an hour", ylim=0)
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    options = parse_options(__doc__)
    draw(asyncio.run(measure(options.prometheus)), options.chart)
