"""Prints how the layers fare in each simulated outage, and can draw two of the outages.

The simulation is the one that the tests run. It is seeded and uses a virtual clock, so no figure
depends on the machine.
"""

import argparse
import asyncio
from collections.abc import Iterator
from pathlib import Path

from svir.layers import AdaptiveLimit
from tests.support.outages import FAILS, SCENARIOS, Scenario, play, with_breaker
from tests.support.vendors import Bucket, between


def table() -> Iterator[str]:
    yield "| Outage | Calls answered | Requests for each call | Slowest call | Pace |"
    yield "|---" * 5 + "|"
    for name, scenario in SCENARIOS.items():
        score = asyncio.run(play(scenario))
        pace = f"{score.pace():.0%}" if 0 < scenario.pace < 1 else ""
        figures = f"{score.answered:.1%} | {score.requests:.3f} | {score.slowest:.0f} s | {pace}"
        yield f"| {name} | {figures} |"


def draw(path: Path) -> None:
    from matplotlib.figure import Figure

    limit = Scenario(lambda: [between(20, 120, Bucket(5, 1))], lambda: [AdaptiveLimit()])
    dead = with_breaker(lambda: between(20, 120, FAILS))
    figure = Figure(figsize=(12, 6), layout="constrained")
    grid = figure.subplots(2, 2, sharex=True, sharey=True)
    rows = [
        ("A limit of 5 a second", "AdaptiveLimit", limit),
        ("A server down", "CircuitBreaker", dead),
    ]
    for row, (outage, layer, scenario) in zip(grid, rows, strict=True):
        for axes, protected in zip(row, (False, True), strict=True):
            score = asyncio.run(play(scenario, protected=protected))
            series = {
                ("Requests sent", "#8b949e"): [when for when, _ in score.sent],
                ("Calls answered", "#1f6feb"): [end for _, end, ok in score.calls if ok],
                ("Calls failed", "#cf222e"): [end for _, end, ok in score.calls if not ok],
            }
            for (label, colour), times in series.items():
                counts = [sum(s <= each < s + 4 for each in times) / 4 for s in range(0, 180, 4)]
                axes.plot(range(2, 180, 4), counts, label=label, color=colour)
            axes.axvspan(20, 120, color="#f3f4f6", zorder=0)
            stack = f"Retry and {layer}" if protected else "Retry alone"
            axes.set_title(f"{outage}. {stack}: {score.answered:.0%} answered", fontsize=11)
            axes.spines[["top", "right"]].set_visible(False)
    grid[0][0].legend(frameon=False)
    figure.supxlabel("Seconds. Ten calls come each second, and the outage is shaded.")
    figure.supylabel("A second")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", type=Path, help="where to save the chart")
    chart = parser.parse_args().chart
    print("\n".join(table()))
    if chart:
        draw(chart)


if __name__ == "__main__":
    main()
