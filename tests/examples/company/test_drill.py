"""An operator's bad day, on two uvicorn workers and Valkey, under traffic that never stops.

Each worker has a port of its own, so that the test knows which one serves a call. Every step waits
for an event, so a busy machine only makes the drill slower.
"""

import asyncio
import re
import signal
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import httpx
import pytest

from examples.company import admin
from svir import RejectedError, Request
from tests.support import eventually
from tests.support.company import lines_of, named, start_module
from tests.support.gateway import body
from tests.support.held_upstream import HeldUpstream

PATIENCE = 40
PROMPT = "When is high tide?"
INPUT_COST = Request("smart").user(PROMPT).estimate_tokens() * Decimal("0.0000005")
TEAMS = {"alice": "maps", "bob": "maps", "carol": "search"}


@dataclass(eq=False)
class Worker:
    process: asyncio.subprocess.Process
    log_file: Path
    url: str = ""

    async def has_logged(self, event, **fields):
        def is_there():
            return any(fields.items() <= x.items() for x in named(event, lines_of(self.log_file)))

        await eventually(is_there, PATIENCE)


@asynccontextmanager
async def started_worker(log_file):
    with log_file.open("ab") as log:
        command = "uvicorn", "examples.company.app:app", "--port=0", "--ws=none"
        process = await start_module(*command, stdout=log)
    try:
        yield Worker(process, log_file)
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@dataclass(eq=False)
class Call:
    """What a caller saw."""

    user: str
    worker: Worker
    status: int | None = None
    id: str | None = None
    text: str = ""
    has_ended: bool = False

    @property
    def is_answered(self):
        return " noon." in self.text and self.text.endswith("data: [DONE]\n\n")


class Drill:
    """Each user calls each worker, one call after another, while the steps below are taken."""

    def __init__(self, company, valkey, replicas, workers, http, keys):
        self.company, self.valkey, self.replicas = company, valkey, replicas
        self.workers, self.http, self.keys = list(workers), http, keys
        self.calls, self.lost = [], []

    async def keep_calling(self, user, worker):
        while worker in self.workers:
            await self.call(user, worker)
            await asyncio.sleep(0.1)

    async def call(self, user, worker, prompt=PROMPT):
        self.calls.append(call := Call(user, worker))
        sent = body("chat", [{"role": "user", "content": prompt}], model="smart", stream=True)
        url, headers = f"{worker.url}/v1/chat/completions", {"api-key": self.keys[user]}
        try:
            async with self.http.stream("POST", url, json=sent, headers=headers) as reply:
                call.status, call.id = reply.status_code, reply.headers["x-svir-call-id"]
                async for text in reply.aiter_text():
                    call.text += text
        except httpx.TransportError as error:
            call.text += repr(error)
        call.has_ended = True
        return call

    async def each_worker_gives(self, status, *users):
        """Wait for this status, among the calls that begin from now on."""
        start, wanted = len(self.calls), {(u, w) for u in users for w in self.workers}

        def seen():
            return {(c.user, c.worker) for c in self.calls[start:] if c.status == status}

        await eventually(lambda: wanted <= seen(), PATIENCE)

    @asynccontextmanager
    async def in_mid_answer(self, users):
        """Stop the calls of so many users after their first word, until the block ends."""

        def reading():
            return [each for each in self.calls if each.status == 200 and not each.has_ended]

        def all_are_held():
            held = sum(each.held for each in self.replicas.values())
            return held == len(reading()) == users * len(self.workers)

        for replica in self.replicas.values():
            replica.hold()
        await eventually(all_are_held, PATIENCE)
        yield (calls := reading())
        for replica in self.replicas.values():
            replica.release()
        await eventually(lambda: all(each.has_ended for each in calls), PATIENCE)

    async def all_have_logged(self, event, **fields):
        for worker in self.workers:
            await worker.has_logged(event, **fields)

    def owed(self):
        """What each team should be charged, from what its callers saw."""
        owed = dict.fromkeys(TEAMS.values(), Decimal(0))
        for call in self.calls:
            cost = INPUT_COST if call in self.lost else HeldUpstream.COST * call.is_answered
            owed[TEAMS[call.user]] += cost
        return owed

    async def store_has_caught_up(self):
        settled = None
        for _ in range(PATIENCE * 10):
            try:
                statuses = await self.company.statuses()
            except RejectedError:
                continue
            if (settled := {team: s.settled for team, s in statuses.items()}) == self.owed():
                return statuses
            await asyncio.sleep(0.1)
        pytest.fail(f"The store has {settled}, and the teams owe {self.owed()}.")

    async def revoke_a_key(self):
        await self.each_worker_gives(200, "alice", "bob")
        await self.each_worker_gives(429, "carol")  # Her team has run out of money.
        async with self.in_mid_answer(users=2):
            admin.revoke("bob")
            await self.all_have_logged("file loaded", removed=["bob"])
        await self.each_worker_gives(401, "bob")

    async def raise_a_budget(self):
        self.company.write("teams.json", {"maps": {"usd": 500}, "search": {"usd": 500}})
        await self.each_worker_gives(200, "carol")

    async def drain_a_replica(self):
        async with self.in_mid_answer(users=2):
            name = max(self.replicas, key=lambda name: self.replicas[name].held)
            others = {other: each.url for other, each in self.replicas.items() if other != name}
            self.company.write("replicas.json", others)
            await self.all_have_logged("file loaded", removed=[name])
            self.drained, self.requests_to_drained = (
                self.replicas[name],
                self.replicas[name].requests,
            )
        await self.all_have_logged("replica drained", replica=name)

    async def kill_a_worker(self):
        async with self.in_mid_answer(users=2) as calls:
            await self.store_has_caught_up()  # A settlement that is on its way dies with a worker.
            victim = self.workers.pop()
            victim.process.kill()
            await victim.process.wait()
            self.lost = [each for each in calls if each.worker is victim]
            # Their leases lapse, while the survivor goes on renewing its own.
            statuses = await self.store_has_caught_up()
            assert all(each.reserved > 0 for each in statuses.values())

    async def pause_valkey(self):
        try:
            async with self.in_mid_answer(users=2):
                self.valkey.process.send_signal(signal.SIGSTOP)
            await self.each_worker_gives(503, "alice", "carol")
        finally:
            self.valkey.process.send_signal(signal.SIGCONT)
        await self.each_worker_gives(200, "alice", "carol")

    async def story_of(self, call):
        await call.worker.has_logged("call failed", call_id=call.id)
        return [line for line in lines_of(call.worker.log_file) if line.get("call_id") == call.id]

    async def follow_a_failed_call(self):
        while (failed := await self.call("alice", self.workers[0], "Fail")).status == 503:
            pass  # Valkey has not quite recovered.
        *earlier, last = story = await self.story_of(failed)
        assert failed.status == 502 and {line["user"] for line in story} == {"key:alice"}
        events = [line["event"] for line in earlier if line["event"] != "skip"]
        assert events == ["call admitted", "retry", "retry", "call charged"]
        assert (last["error_kind"], last["status"]) == ("server", 500)
        assert last["request_id"] == "upstream-7"
        assert any(last["endpoint"].startswith(each.url) for each in self.replicas.values())

        unlucky = next(each for each in self.calls if each.status == 503)
        assert (await self.story_of(unlucky))[-1]["reason"] == "store_unavailable"
        revoked = next(each for each in self.calls if each.status == 401)
        await revoked.worker.has_logged("request refused", call_id=revoked.id, status=401)
        url, headers = f"{failed.worker.url}/v1/messages", {"api-key": self.keys["carol"]}
        call_id = (await self.http.post(url, content="{", headers=headers)).headers["request-id"]
        await failed.worker.has_logged("request refused", call_id=call_id, user="key:carol")


@pytest.mark.timeout(300)
async def test_the_drill(company, valkey):
    company.set(VALKEY_URL=valkey.url, LEASE_SECONDS="2")
    company.write("teams.json", {"maps": {"usd": 500}, "search": {"usd": "0.008"}})
    keys = {user: admin.new_key(user, team) for user, team in TEAMS.items()}
    async with AsyncExitStack() as stack:
        keep = stack.enter_async_context
        replicas = {name: await keep(HeldUpstream()) for name in ("gpu-1", "gpu-2")}
        company.write("replicas.json", {name: each.url for name, each in replicas.items()})
        survivor, victim = workers = [
            await keep(started_worker(company.folder / f"worker-{n}.log")) for n in (1, 2)
        ]
        for worker in workers:
            said = await worker.process.stderr.readuntil(b"(Press CTRL+C")
            worker.url = re.search(r"running on (\S+)", said.decode())[1]
        # Each call has a new connection, since a kept one may be closing just as it is used.
        limits = httpx.Limits(max_keepalive_connections=0)
        http = await keep(httpx.AsyncClient(timeout=PATIENCE, limits=limits, trust_env=False))
        drill = Drill(company, valkey, replicas, workers, http, keys)

        async with asyncio.TaskGroup() as traffic:
            for user in keys:
                for worker in workers:
                    traffic.create_task(drill.keep_calling(user, worker))
            await drill.revoke_a_key()
            await drill.raise_a_budget()
            await drill.drain_a_replica()
            await drill.kill_a_worker()
            await drill.pause_valkey()
            await drill.follow_a_failed_call()
            drill.workers.clear()

        assert all(each.worker is victim for each in drill.calls if each.status is None)
        broken = [each for each in drill.calls if each.status == 200 and not each.is_answered]
        assert broken == drill.lost and [each.worker for each in broken] == [victim] * 2
        assert drill.drained.requests == drill.requests_to_drained

        statuses, report = await drill.store_has_caught_up(), company.report()
        assert {team: row["total_usd"] for team, row in report.items()} == drill.owed()
        assert [row["unfinished_calls"] for row in report.values()] == [1, 1]
        assert [each.reserved for each in statuses.values()] == [0, 0]

        survivor.process.terminate()
        _, errors = await survivor.process.communicate()
        assert b"Application shutdown complete" in errors and b"Traceback" not in errors
        assert "hunter2" not in survivor.log_file.read_text()
