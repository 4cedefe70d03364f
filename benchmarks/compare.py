"""Measure every contender beside the others, and print the table and draw the chart.

A shared machine changes speed from one second to the next. So all the contenders stay running and
take short turns, and each sample is compared with the baseline's of the same round.
"""

import argparse
import random
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median, quantiles

from benchmarks.contenders import BASELINE, CONTENDERS

TITLES = {
    "burst": "2,000 tokens in a burst",
    "paced": "100 tokens, 5 ms apart",
    "calls": "Ten-token calls",
    "streams": "1,000 streams at once",
    "import": "Import",
}
ROUNDS = {"import": 15, "burst": 31, "calls": 31, "paced": 21, "streams": 5, "memory": 1}
IMPORT = "import time; began = time.process_time(); import {}; print(time.process_time() - began)"

Runs = dict[str, dict[str, list[float]]]


@contextmanager
def running(module: str, *arguments: object) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as log,  # svir writes a line for each call.
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True) as process,
    ):
        try:
            yield process
        except BaseException:
            if process.poll():
                log.seek(0)
                print(log.read()[-3000:], file=sys.stderr)
            raise
        finally:
            process.kill()


@contextmanager
def server(*certificate: object) -> Iterator[str]:
    with running("server", *certificate) as process:
        yield process.stdout.readline().strip()


def sample(name: str, worker: subprocess.Popen[str], work: str) -> float:
    if work == "import":
        code = IMPORT.format(CONTENDERS[name][0])
        return float(subprocess.check_output([sys.executable, "-c", code]).split()[-1])
    print(work, file=worker.stdin, flush=True)
    for line in worker.stdout:
        if line.startswith("cost "):
            return float(line.split()[1])
    sys.exit(f"{name} failed with status {worker.wait()}.")


def measure(names: list[str], works: Collection[str] = ROUNDS) -> Runs:
    runs: Runs = {name: {work: [] for work in works} for name in names}
    with server() as url, ExitStack() as stack:
        workers = {name: stack.enter_context(running("worker", name, url)) for name in names}
        for name, worker in workers.items():
            sample(name, worker, "calls")  # To warm it up.
        for work in works:
            print(f"{work}: {ROUNDS[work]} rounds", file=sys.stderr)
            for number in range(ROUNDS[work]):
                for name in random.Random(number).sample(names, len(names)):
                    runs[name][work].append(sample(name, workers[name], work))
    return runs


def shares(runs: Runs, name: str, work: str) -> list[float]:
    return [own / base for own, base in zip(runs[name][work], runs[BASELINE][work], strict=True)]


def titles_in(runs: Runs) -> dict[str, str]:
    return {work: title for work, title in TITLES.items() if work in runs[BASELINE]}


def table(runs: Runs) -> Iterator[str]:
    titles = titles_in(runs)
    yield f"| Client | {' | '.join(titles.values())} | Peak memory |"
    yield "|---" * (len(titles) + 2) + "|"
    for name, samples in runs.items():
        cells = []
        for work in titles:
            low, middle, high = quantiles(shares(runs, name, work), method="inclusive")
            if name == BASELINE:
                cells.append(f"1 = {median(samples[work]) * 1000:,.1f} ms")
            else:
                cells.append(f"{middle:.2f} ({low:.2f} to {high:.2f})")
        yield f"| {name} | {' | '.join(cells)} | {samples['memory'][0] / 1e6:.0f} MB |"


def draw(runs: Runs, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 3.6), layout="constrained")
    names, titles = list(runs)[::-1], titles_in(runs)
    colours = ["#1f6feb" if name.startswith("svir") else "#b0b7c0" for name in names]
    for axes, work in zip(figure.subplots(1, len(titles), sharey=True), titles, strict=True):
        values = [median(shares(runs, name, work)) for name in names]
        axes.bar_label(axes.barh(names, values, color=colours), fmt="%.2f", padding=2)
        axes.set(title=TITLES[work], xlim=(0, max(values) * 1.25), xticks=[])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("CPU time as a share of the openai SDK's. Shorter is better.")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of contenders' names")
    parser.add_argument("--work", nargs="+", default=[*ROUNDS], choices=TITLES)
    parser.add_argument("--chart", type=Path, help="where to save the chart")
    options = parser.parse_args()
    names = [n for n in CONTENDERS if n == BASELINE or any(p in n for p in options.only)]
    runs = measure(names, [work for work in ROUNDS if work in (*options.work, "memory")])
    print("\n".join(table(runs)))
    if options.chart:
        draw(runs, options.chart)


if __name__ == "__main__":
    main()
