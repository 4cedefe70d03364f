"""Where svir's CPU time goes, by sampling the innermost Python frame."""

import asyncio
import contextlib
import gc
import io
import re
import signal
import time
from collections import Counter

from benchmarks.compare import TITLES, server
from benchmarks.contenders import CONTENDERS
from benchmarks.server import allow_many_sockets
from benchmarks.worker import WORK, cpu_seconds

SECONDS = 4
PLACES = {
    "Cycle collector": "^gc$",
    "Event loop and system calls": r"/asyncio/|/selectors|/socket\.py",
    "HTTP engine": r"/(aiohttp|httpx|httpcore|h11|anyio|yarl|sniffio)/",
    "Encoding and decoding": r"/core/(wire|model)/",
    "Stream, call and exchange": r"/svir/core/",
    "Layers": r"/(layers|structlog|opentelemetry|tenacity)/",
    "Elsewhere": "",
}


async def samples(url: str, engine: str, work: str) -> Counter[str]:
    ask, files = CONTENDERS[f"svir, {engine}"][1](url), Counter[str]()
    await cpu_seconds(ask, *WORK["calls"])
    signal.signal(signal.SIGPROF, lambda _, frame: files.update([frame.f_code.co_filename]))
    collections: list[float] = []  # No signal is handled during one, so they are timed instead.
    gc.callbacks.append(lambda phase, info: collections.append(time.process_time()))
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    began, cpu = time.monotonic(), time.process_time()
    while time.monotonic() - began < SECONDS or files.total() < 300:
        await cpu_seconds(ask, *WORK[work])
    signal.setitimer(signal.ITIMER_PROF, 0)
    gc.callbacks.pop()
    del files[__file__]
    share = (sum(collections[1::2]) - sum(collections[::2])) / (time.process_time() - cpu)
    files["gc"] = round(files.total() * share / (1 - share))
    places = Counter[str]()
    for file, count in files.items():
        places[next(name for name, pattern in PLACES.items() if re.search(pattern, file))] += count
    return places


def main() -> None:
    allow_many_sockets()
    print(f"| Work | {' | '.join(PLACES)} |\n{'|---' * (len(PLACES) + 1)}|")
    with server() as url, contextlib.redirect_stderr(io.StringIO()):
        for work in WORK:
            for engine in ("httpx", "aiohttp"):
                places = asyncio.run(samples(url, engine, work))
                cells = (f"{places[name] / places.total():.0%}" for name in PLACES)
                print(f"| {TITLES[work]}, {engine} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
