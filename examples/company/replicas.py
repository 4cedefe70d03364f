"""The company's own model servers, from `replicas.json`. One that leaves the file is drained."""

import asyncio
from collections.abc import Callable

import structlog

from svir import Client
from svir.layers import Balance, PromptPrefix

from .settings import WatchedFile

log = structlog.get_logger()


class Replicas:
    """Keeps a Balance in step with a file that maps each replica's name to its URL."""

    def __init__(self, connect: Callable[[str], Client], *, longest_call: float) -> None:
        self._connect, self._longest_call = connect, longest_call
        self._clients: dict[tuple[str, str], Client] = {}  # By name and URL.
        self._draining: set[asyncio.Task[None]] = set()
        self.file = WatchedFile("replicas.json", str, self._update)

    def _update(self, urls: dict[str, str]) -> None:
        old = self._clients
        new = {
            (name, url): old.get((name, url)) or self._connect(url) for name, url in urls.items()
        }
        # Prompts follow the names, so every worker sends a prompt to the replica that caches it.
        members = {name: client for (name, _), client in new.items()}
        if old:
            self.balance.update(members)
        else:
            self.balance = Balance(members, key=PromptPrefix())
        self._clients = new
        for name, url in old.keys() - new.keys():
            self._draining.add(task := asyncio.create_task(self._drain(name, old[name, url])))
            task.add_done_callback(self._draining.discard)

    async def _drain(self, name: str, client: Client) -> None:
        await client.aclose(grace=self._longest_call)
        log.info("replica drained", replica=name)

    async def aclose(self) -> None:
        await asyncio.gather(*self._draining, *(each.aclose() for each in self._clients.values()))
