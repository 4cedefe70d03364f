"""The example company's folder, and its gateway in this process or as `scripts/gateway` runs it."""

import asyncio
import csv
import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from decimal import Decimal

import httpx

from examples.company import admin, app, finance
from examples.company.budgets import Budgets, spending_store, this_month
from tests.support import ROOT, chat, delta
from tests.support.gateway import body, serving

# What the example would otherwise take from a developer's own environment.
SETTINGS = ("SVIR_", "VALKEY_URL", "HISTORY_URL", "ALERT_URL", "OIDC_", "CORS_", "METRICS_")


class Company:
    """A folder in which the team "maps" has $500 and a key, and the environment that names it."""

    def __init__(self, folder, monkeypatch):
        self.folder, self._monkeypatch = folder, monkeypatch
        for name in [each for each in os.environ if each.startswith(SETTINGS)]:
            monkeypatch.delenv(name)
        self.set(COMPANY_FOLDER=str(folder), SVIR_MODEL="m", SPENDING_FILE="")
        self.write("teams.json", {"maps": {"usd": 500}})
        self.key = admin.new_key("alice", "maps")

    def set(self, **variables):
        for name, value in variables.items():
            self._monkeypatch.setenv(name, value)

    def write(self, name, content):
        """Replace a file in one step, with bytes or with JSON data."""
        draft = self.folder / "draft"
        draft.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        draft.replace(self.folder / name)

    @asynccontextmanager
    async def gateway(self, *upstreams):
        """Serve the gateway, which reloads its files at once, and give an HTTP client for it."""
        self.write("replicas.json", {f"gpu-{n}": each.url for n, each in enumerate(upstreams, 1)})
        for name in ("RELOAD_SECONDS", "ALERT_SECONDS"):
            self._monkeypatch.setattr(app, name, 0.02)
        async with (
            app.open_gateway() as gateway,
            serving(gateway) as url,
            httpx.AsyncClient(base_url=url, trust_env=False, timeout=30) as self.http,
        ):
            yield self.http

    async def ask(self, key=None, api="chat", headers=None, **fields):
        path = {"chat": "/v1/chat/completions"}.get(api, f"/v1/{api}")
        headers = {"api-key": self.key if key is None else key} | (headers or {})
        sent = body(api, **{"model": "smart"} | fields)
        return await self.http.post(path, json=sent, headers=headers)

    def audit_trail(self):
        return [line for file in sorted(self.folder.glob("audit/*")) for line in lines_of(file)]

    async def statuses(self):
        async with spending_store() as store:
            budgets = Budgets(store)
            return {name: await budgets.limit.status(name) for name in budgets.teams.entries}

    def report(self, month=None):
        """Make the CSV for finance, and return its rows by the text in their first cell."""
        output = self.folder / "report.csv"
        finance.write_report(month or this_month(), [f"{self.folder}/audit/*"], output)
        with output.open(encoding="utf-8-sig", newline="") as file:
            rows = {row.pop("team"): row for row in csv.DictReader(file)}
        return {team: {k: Decimal(v) for k, v in row.items()} for team, row in rows.items()}


def costing(usd):
    """An answer with the server's own figure for its cost, as OpenRouter gives."""
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "cost": usd}
    return chat(delta(content="Noon.") | {"usage": usage})


def lines_of(file):
    """Read the JSON lines that have been written to their end."""
    return [json.loads(line) for line in file.read_bytes().split(b"\n")[:-1]]


def named(event, lines):
    return [line for line in lines if line["event"] == event]


async def start_module(*arguments, environment=None, **options):
    command = sys.executable, "-W", "error", "-m", *arguments
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return await asyncio.create_subprocess_exec(*command, cwd=ROOT, env=environment, **options)


@asynccontextmanager
async def trial(*arguments, **variables):
    """Run what `scripts/gateway` runs, and give its URL, its key and its call to try."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(SETTINGS)} | variables
    command = "examples.company", *arguments, "--port", "0"
    process = await start_module(*command, environment=environment)
    try:
        _, _, url, _, header, _, call = shlex.split((await process.stdout.readline()).decode())
        yield url.removesuffix("/v1/chat/completions"), header.split()[-1], json.loads(call)
    finally:
        if process.returncode is None:
            process.send_signal(signal.SIGINT)
        _, errors = await process.communicate()
    assert process.returncode == 0 and b"Traceback" not in errors, errors.decode()
