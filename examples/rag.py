"""Answers a question from a folder of text files, by way of embeddings.

Usage: python examples/rag.py FOLDER QUESTION

It needs tqdm. SVIR_URL, SVIR_MODEL and SVIR_EMBEDDING_MODEL name a server and its two models.
Without them, both are scripted.
"""

import argparse
import asyncio
import heapq
import math
import os
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

import svir
from svir import Client, Request, TextFile
from svir.layers import Retry, Timeout
from svir.testing import FakeService

PASSAGE_CHARACTERS, BATCH, BEST = 800, 64, 3


def passages_in(folder: Path) -> Iterator[tuple[str, str]]:
    for path in sorted(each for kind in ("*.txt", "*.md") for each in folder.rglob(kind)):
        try:
            text = path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise SystemExit(f"Cannot read {path} as UTF-8 text: {error}") from None
        for passage in textwrap.wrap(" ".join(text.split()), PASSAGE_CHARACTERS):
            yield path.relative_to(folder).as_posix(), passage


def closeness(a: Sequence[float], b: Sequence[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True)) / (math.hypot(*a) * math.hypot(*b) or 1)


async def main(passages: list[tuple[str, str]], question: str) -> None:
    if url := os.getenv("SVIR_URL"):
        layers = [Retry(), Timeout(first_token=120)]
        client = Client.openai(url, api_key=os.getenv("SVIR_API_KEY"), layers=layers)
    else:
        client = Client(FakeService(lambda request: "This answer is scripted."))
    embedder, vectors = os.getenv("SVIR_EMBEDDING_MODEL", "all-minilm"), []
    async with client:
        with tqdm(total=len(passages), desc="Embedding", unit="passage") as progress:
            for start in range(0, len(passages), BATCH):
                texts = [text for _, text in passages[start : start + BATCH]]
                vectors += (await client.embed(embedder, texts)).vectors
                progress.update(len(texts))
        [asked] = (await client.embed(embedder, [question])).vectors
        scored = zip((closeness(asked, vector) for vector in vectors), passages, strict=True)
        best = [passage for _, passage in heapq.nlargest(BEST, scored)]
        files = [TextFile.from_bytes(text.encode(), name) for name, text in best]
        request = Request(
            os.getenv("SVIR_MODEL", "scripted"), system="Answer from the files alone."
        )
        print((await client.complete(request.replace(max_tokens=300).user(*files, question))).text)
        print("From:", *dict.fromkeys(name for name, _ in best))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("question")
    options = parser.parse_args()
    if not (found := list(passages_in(options.folder))):
        parser.error(f"{options.folder} has no .txt or .md file with any text.")
    try:
        asyncio.run(main(found, options.question))
    except svir.Error as error:
        raise SystemExit(str(error)) from None
