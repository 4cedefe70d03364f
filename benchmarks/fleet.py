"""Prints how PromptPrefix and FairQueue fare in two simulations, and can draw both.

The simulations are those that the tests run. They are seeded and use a virtual clock, so only the
last line, which is CPU time, depends on the machine.
"""

import argparse
import asyncio
import json
import time
import timeit
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import mean

from svir import Request
from svir.layers import ConcurrencyLimit, FairQueue, PromptPrefix
from tests.support import flood, prefix_routing
from tests.support.flood import Served, Team
from tests.support.prefix_routing import Arrival, Score, Traffic

WORKERS = (1, 4, 16)
SECONDS, FLOOD_START = 600, 120
TEAMS = [
    Team("Batch, weight 1", load=10, tokens=6000, estimate=0.1, start=FLOOD_START),
    Team("Search, weight 2", load=0.7, tokens=1500, weight=2, estimate=2),
    Team("Support, weight 1", load=0.1),
]
COLOURS = ("#cf222e", "#1f6feb", "#1a7f37", "#8250df")

Routing = dict[str, tuple[list[Score], list[Score]]]  # With PromptPrefix, and with no key.


def route(trace: Path | None) -> Routing:
    traffics = {
        "Questions about documents": prefix_routing.documents(3000),
        "Agents with a common head": prefix_routing.agents(3000),
    }
    if trace:
        arrivals = prefix_routing.read_trace(trace)
        traffics["Chat trace, as one long turn"] = Traffic(arrivals, prefix_routing.as_one_turn)
        traffics["Chat trace, as many turns"] = Traffic(arrivals, prefix_routing.as_many_turns)
    results = {}
    for name, traffic in traffics.items():
        unread = replace(traffic, request_of=lambda arrival: Request("m"))  # No key reads the text.
        results[name] = (
            [asyncio.run(prefix_routing.play(traffic, PromptPrefix, n)) for n in WORKERS],
            [asyncio.run(prefix_routing.play(unread, lambda: None, n)) for n in WORKERS],
        )
    return results


def share() -> dict[str, list[Served]]:
    layers = [
        ConcurrencyLimit(flood.SLOTS),
        FairQueue(flood.SLOTS, key=flood.team_of, weight=flood.weight_of),
    ]
    return {type(each).__name__: asyncio.run(flood.play(each, TEAMS, SECONDS)) for each in layers}


def tables(routing: Routing, sharing: dict[str, list[Served]]) -> Iterator[str]:
    yield f"| Traffic | Key | {' | '.join(f'Hits and busiest, {n} workers' for n in WORKERS)} |"
    yield "|---" * (2 + len(WORKERS)) + "|"
    for name, both in routing.items():
        for key, scores in zip(("PromptPrefix", "None"), both, strict=True):
            cells = (f"{score.hits:.1%}, {score.busiest:.2f}" for score in scores)
            yield f"| {name} | {key} | {' | '.join(cells)} |"
    yield "\n| Layer | Team | Share of tokens in the flood | Mean wait | Longest wait |"
    yield "|---" * 5 + "|"
    for name, served in sharing.items():
        shares = flood.shares(served, FLOOD_START + 60, SECONDS)
        for team in TEAMS:
            waits = flood.waits(served, team.name, since=FLOOD_START)
            figures = f"{shares[team.name]:.1%} | {mean(waits):.1f} s | {max(waits):.1f} s"
            yield f"| {name} | {team.name} | {figures} |"


def cost_of_a_key() -> str:
    request = prefix_routing.as_many_turns(Arrival(0, range(109), 0, 0))
    key, size = PromptPrefix(), len(json.dumps(request.to_wire("chat")))
    seconds = timeit.timeit(lambda: key(request), timer=time.process_time, number=500) / 500
    return f"PromptPrefix takes {seconds * 1000:.2f} ms of CPU for {size // 1000} KB."


def draw(path: Path, routing: Routing, sharing: dict[str, list[Served]]) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(12, 4.8), layout="constrained")
    hits, *floods = figure.subplots(1, 3)
    for (name, both), colour in zip(routing.items(), COLOURS, strict=False):
        for scores, style, label in zip(both, ("o-", "o:"), (name, None), strict=True):
            points = [score.hits for score in scores]
            hits.plot(list(map(str, WORKERS)), points, style, color=colour, label=label, ms=4)
    hits.set_title("PromptPrefix (solid) and no key (dotted)", fontsize=11)
    hits.set(xlabel="Workers", ylabel="Share of the possible cache hits")
    hits.legend(frameon=False, loc="lower center", fontsize=9)
    starts = range(0, SECONDS, 30)
    for axes, (name, served) in zip(floods, sharing.items(), strict=True):
        windows = [flood.shares(served, start, start + 30) for start in starts]
        for team, colour in zip(TEAMS, COLOURS, strict=False):
            points = [window.get(team.name, 0) for window in windows]
            axes.plot([start + 15 for start in starts], points, color=colour, label=team.name)
        axes.axvspan(FLOOD_START, SECONDS, color="#f3f4f6", zorder=0)
        axes.set_title(f"{name}, while Batch floods (shaded)", fontsize=11)
        axes.set(xlabel="Seconds", ylabel="Share of the tokens served")
    floods[-1].legend(frameon=False, loc="upper right", fontsize=9)
    for axes in (hits, *floods):
        axes.set_ylim(0, 1.04)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Simulated. The chat trace is Mooncake's (Apache License 2.0).", fontsize=9)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, help="Mooncake's conversation_trace.jsonl, gzipped")
    parser.add_argument("--chart", type=Path, help="where to save the chart")
    arguments = parser.parse_args()
    routing, sharing = route(arguments.trace), share()
    print(*tables(routing, sharing), "", cost_of_a_key(), sep="\n")
    if arguments.chart:
        draw(arguments.chart, routing, sharing)


if __name__ == "__main__":
    main()
