"""The example company's gateway on two uvicorn workers, which a real Prometheus scrapes."""

import argparse
import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from hashlib import sha256
from pathlib import Path

import httpx

Points = list[tuple[float, float]]


def parse_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--prometheus", default=".servers/prometheus/bin/prometheus")
    parser.add_argument("--chart", type=Path, required=True, help="where to save the chart")
    return parser.parse_args()


class ScrapedGateway:
    def __init__(self, http: httpx.AsyncClient, url: str, prometheus: str) -> None:
        self._http, self._url, self._prometheus = http, url, prometheus
        self._began = time.time()

    @property
    def seconds(self) -> float:
        return time.time() - self._began

    async def wait_for_both_workers(self) -> None:
        async with asyncio.timeout(60):
            while True:
                await asyncio.sleep(0.5)
                with suppress(httpx.HTTPError):
                    (await self._http.get(f"{self._url}/ready")).raise_for_status()
                    found = await self._ask("query", query="sum(up) == 2")
                    if found:
                        break
        self._began = time.time()

    async def call(self, team: str, prompt: str) -> httpx.Response:
        body = {"model": "smart", "stream": True, "messages": [{"role": "user", "content": prompt}]}
        # A new connection for each call spreads the calls over the workers.
        headers = {"api-key": team, "connection": "close"}
        return await self._http.post(f"{self._url}/chat/completions", json=body, headers=headers)

    async def series(self, query: str, start: float = 0) -> list[tuple[dict[str, str], Points]]:
        """Return each series' labels, and its value at each second from `start` until now."""
        span = {"start": self._began + start, "end": time.time(), "step": 1}
        return [
            (each["metric"], [(at - self._began, float(value)) for at, value in each["values"]])
            for each in await self._ask("query_range", query=query, **span)
        ]

    async def _ask(self, route: str, **parameters: str | float) -> list[dict]:
        reply = await self._http.get(f"{self._prometheus}/api/v1/{route}", params=parameters)
        return reply.raise_for_status().json()["data"]["result"]


@asynccontextmanager
async def scraped_gateway(
    prometheus: str, replicas: list[str], teams: Iterable[str], **settings: str
) -> AsyncIterator[ScrapedGateway]:
    """Start them all on loopback. Each team's key is its name."""
    port, prometheus_port, *metrics_ports = free_ports(4)
    targets = [{"targets": [f"127.0.0.1:{each}" for each in metrics_ports]}]
    job = {"job_name": "gateway", "scrape_interval": "1s", "static_configs": targets}
    files = {
        "keys.json": {t: {"team": t, "sha256": sha256(t.encode()).hexdigest()} for t in teams},
        "teams.json": {team: {"usd": 500} for team in teams},
        "replicas.json": {f"gpu-{number}": url for number, url in enumerate(replicas, 1)},
        "prometheus.yml": {"scrape_configs": [job]},
    }
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        for name, content in files.items():
            Path(folder, name).write_text(json.dumps(content))  # noqa: ASYNC240
        # Start from an almost empty environment, so that no real vendor's key is used.
        settings |= {"COMPANY_FOLDER": folder, "SVIR_MODEL": "m"}
        settings |= {"METRICS_PORTS": ",".join(map(str, metrics_ports))}
        settings |= {"PYTHONPATH": os.getenv("PYTHONPATH", "")}
        uvicorn = sys.executable, "-m", "uvicorn", "examples.company.app:app", "--workers=2"
        stack.enter_context(running(*uvicorn, f"--port={port}", environment=settings))
        flags = f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"
        address = f"127.0.0.1:{prometheus_port}"
        flags += f"--web.listen-address={address}", "--log.level=warn"
        stack.enter_context(running(prometheus, *flags, environment={}))
        unlimited = httpx.Limits(max_connections=None)
        async with httpx.AsyncClient(trust_env=False, timeout=120, limits=unlimited) as http:
            gateway = ScrapedGateway(http, f"http://127.0.0.1:{port}", f"http://{address}")
            await gateway.wait_for_both_workers()
            yield gateway


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in taken]


@contextmanager
def running(*command: str, environment: dict[str, str]) -> Iterator[None]:
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()
