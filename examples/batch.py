"""Label a file of support tickets: `python examples/batch.py tickets.jsonl labels.jsonl`.

Each line of the first file is `{"id": …, "text": "…"}`. Answers are kept in a SQLite file beside
the second. So after a kill or a failure, run it again, and it pays only for what is missing.

It needs tqdm, SVIR_URL and SVIR_MODEL. SVIR_BUDGET is the most that all runs together may spend,
in dollars (5 by default). A model with no list price is counted at a high one.
"""

import asyncio
import json
import logging
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import structlog
from tqdm import tqdm

import svir
from svir import Client, Completion, Layer, Request
from svir.layers import Buffer, Cache, RateLimit, SpendLimit, SqliteStore, standard

WORKERS = 8

Ticket = tuple[object, str]  # Its id and its text.


@dataclass
class Label:
    topic: Literal["billing", "bug", "question"]
    urgent: bool


def read_tickets(path: Path) -> Iterator[Ticket]:
    with path.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                ticket = json.loads(line)
                yield ticket["id"], ticket["text"].strip()
            except (ValueError, KeyError, TypeError, AttributeError):
                sys.exit(f"{path}, line {number}: expected a JSON object with an id and a text.")


def write_labels(path: Path, tickets: list[Ticket], labels: list[Label | None]) -> None:
    """Write a draft and rename it, so that a kill never leaves a partial file of results."""
    with (draft := Path(f"{path}.part")).open("w", encoding="utf-8") as output:
        for (id, _), label in zip(tickets, labels, strict=True):
            if label is not None:
                print(json.dumps({"id": id, **asdict(label)}), file=output)
    draft.replace(path)


def is_a_label(done: Completion) -> bool:
    """Say whether to cache an answer. A bad one that was cached would come back in every run."""
    try:
        done.parse(Label)
    except svir.InvalidDataError:
        return False
    return True


def stack(answers: SqliteStore, spending: SqliteStore, budget: float) -> list[Layer]:
    per_call = [
        # The cache is outside the limit, so stored answers still come when the money is spent.
        Cache(answers, ttl=None, keep=is_a_label),
        # A call waits for money that other calls have reserved. After a kill, the reservations of
        # that run lapse within 30 s.
        SpendLimit(budget, per=None, store=spending, max_wait=120, lease=30),
    ]
    per_attempt = [Buffer(), RateLimit(requests=600, tokens=1_000_000)]
    return standard(retries=4, per_call=per_call, per_attempt=per_attempt)


async def label_all(client: Client, tickets: list[Ticket]) -> list[Label | None]:
    request = Request(os.environ["SVIR_MODEL"], system="Label the ticket.", max_tokens=500)
    labels: list[Label | None] = [None] * len(tickets)
    queue = enumerate(tickets)

    async def work() -> None:
        for place, (id, text) in queue:
            try:
                labels[place] = await client.parse(request.user(text), Label)
            except svir.Error as error:
                bar.write(f"{id!r} failed: {error}", file=sys.stderr)
            bar.update()

    with tqdm(total=len(tickets)) as bar:
        await asyncio.gather(*(work() for _ in range(WORKERS)))
    return labels


async def run(source: Path, results: Path) -> int:
    tickets, budget = list(read_tickets(source)), float(os.getenv("SVIR_BUDGET", "5"))
    url, key = os.environ["SVIR_URL"], os.getenv("SVIR_API_KEY")
    async with (
        SqliteStore(f"{results}.answers.db") as answers,
        SqliteStore(f"{results}.spending.db") as spending,
        Client.openai(url, api_key=key, layers=stack(answers, spending, budget)) as client,
    ):
        labels = await label_all(client, tickets)
    write_labels(results, tickets, labels)
    return labels.count(None)


if __name__ == "__main__":
    if len(sys.argv) != 3 or not (os.getenv("SVIR_URL") and os.getenv("SVIR_MODEL")):
        sys.exit(__doc__)
    # svir logs a line for each call, which would break up the progress bar.
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    try:
        failed = asyncio.run(run(Path(sys.argv[1]), Path(sys.argv[2])))
    except (svir.Error, OSError, ValueError) as error:
        sys.exit(f"Cannot go on: {error}")
    sys.exit(f"{failed} tickets failed. Run it again to retry them." if failed else 0)
