"""Three teams call the example gateway, a real Prometheus scrapes it, and its answer is drawn."""

import argparse
import asyncio
import json
import os
import random
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
from opentelemetry import metrics
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from prometheus_client import start_http_server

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


async def make_traffic(folder: Path) -> None:
    async def call_steadily(team: str) -> None:
        body = {"model": "smart", "messages": [{"role": "user", "content": "When is high tide?"}]}
        while (at := time.monotonic() - began) < SECONDS:
            answer = await http.post("/chat/completions", json=body, headers={"api-key": team})
            answer.raise_for_status()
            await asyncio.sleep(1 / TEAMS[team](at))

    async with FakeServer(reply) as upstream:
        os.environ.pop("ANTHROPIC_API_KEY", None)
        os.environ.update(SVIR_URL=upstream.url, SVIR_MODEL="m", SPENDING_FILE=f"{folder}/spend.db")
        os.environ["TEAM_KEYS"] = json.dumps({team: team for team in TEAMS})
        from examples.gateway import app

        began, transport = time.monotonic(), httpx.ASGITransport(app)
        async with httpx.AsyncClient(
            transport=transport, base_url="http://gateway.invalid"
        ) as http:
            await asyncio.gather(*map(call_steadily, TEAMS))


def draw(series: list[dict], began: float, path: Path) -> None:
    from matplotlib.figure import Figure

    axes = (figure := Figure(figsize=(9, 3.4), layout="constrained")).subplots()
    for each in series:
        points = [(at - began, float(value)) for at, value in each["values"]]
        axes.plot(*zip(*points, strict=True), label=each["metric"]["team"])
    axes.set(title=QUERY, xlabel="Seconds", ylabel="Dollars an hour", ylim=0)
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prometheus", default=".servers/prometheus/bin/prometheus")
    parser.add_argument("--chart", type=Path, required=True, help="where to save the chart")
    options = parser.parse_args()
    metrics.set_meter_provider(MeterProvider([PrometheusMetricReader()]))
    exporter, _ = start_http_server(0, "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder:
        targets = [{"targets": [f"127.0.0.1:{exporter.server_port}"]}]
        job = {"job_name": "gateway", "scrape_interval": "1s", "static_configs": targets}
        (config := Path(folder, "config.yml")).write_text(json.dumps({"scrape_configs": [job]}))
        flags = f"--config.file={config}", f"--storage.tsdb.path={folder}/data"
        with subprocess.Popen(
            [options.prometheus, *flags, f"--web.listen-address={address}"]
        ) as prometheus:
            try:
                began = time.time()
                asyncio.run(make_traffic(Path(folder)))
                span = {"query": QUERY, "start": began + 25, "end": began + SECONDS, "step": 1}
                found = httpx.get(
                    f"http://{address}/api/v1/query_range", params=span, trust_env=False
                )
            finally:
                prometheus.terminate()
    draw(found.json()["data"]["result"], began, options.chart)


if __name__ == "__main__":
    main()
