import asyncio
import gzip
import json
import shutil
import sys
import time
from calendar import timegm
from decimal import Decimal

import duckdb
import pytest

from examples.company import admin
from examples.company.budgets import this_month
from svir import ConfigError, TransportError
from svir.testing import FakeServer
from tests.support import eventually
from tests.support.company import costing, named, start_module
from tests.support.held_upstream import HeldUpstream

PLAIN_NAMES = ["maps", "R&D, Zürich", 'the "A" team', "地図", "two\nlines"]
RISKY_NAMES = [
    "=1+1",
    "+44",
    "-x",
    "@SUM(A)",
    "\t=A",
    "007",
    "1e5",
    "MAR1",
    "true",
    "'maps",
    "a;=b",
]


async def test_the_audit_trail_says_who_did_what_and_holds_no_content(company, upstream, log):
    async with company.gateway(upstream):
        call_id = (await company.ask(turns=[{"role": "user", "content": "Our merger"}])).headers[
            "x-svir-call-id"
        ]
        admin.revoke("alice")
        await eventually(lambda: named("file loaded", log), 30)
    made, admitted, charged, revoked, loaded = trail = company.audit_trail()
    call = {"call_id": call_id, "team": "maps", "user": "key:alice", "model": "smart"}
    assert call.items() <= admitted.items() and call.items() <= charged.items()
    assert (charged["usd"], charged["charged_models"]) == ("2", ["m"])
    assert (made["event"], revoked["event"]) == ("key made", "key revoked") and made["operator"]
    assert (loaded["file"], loaded["removed"]) == ("keys.json", ["alice"])
    assert not any(secret in json.dumps(trail) for secret in ("merger", "Noon", company.key))


async def test_no_call_goes_out_while_the_audit_trail_cannot_be_written(company, upstream, log):
    async with company.gateway(upstream):
        shutil.rmtree(company.folder / "audit")
        assert (await company.ask()).status_code == 503
    assert not upstream.requests and named("audit trail unavailable", log)


async def test_totals_agree_exactly_with_status_and_names_stay_text(company):
    names = PLAIN_NAMES + RISKY_NAMES
    company.write("teams.json", {name: {"usd": 10**6} for name in names})
    keys = [admin.new_key(f"user-{number}", name) for number, name in enumerate(names)]
    # Floats would not add these up exactly. The last call is retried, and charged twice.
    costs = [0.1, 0.2, 0.00012345000000000001, 12345.678901234567]
    replies = [*map(costing, costs), ["At", TransportError()], lambda request: costing(1 / 3)]
    async with FakeServer(*replies) as upstream, company.gateway(upstream):
        for _ in range(len(costs) + 1):
            assert (await company.ask()).status_code == 200
        await asyncio.gather(*map(company.ask, keys[1:]))
    await admin.adjust("maps", Decimal("-19.50"), "An outage")
    await admin.adjust("007", Decimal(420), "Spent elsewhere")

    report, statuses = company.report(), await company.statuses()
    cells = {name: name if name in PLAIN_NAMES else f"'{name}" for name in names}
    assert {team: row["total_usd"] for team, row in report.items()} == {
        cells[name]: status.settled for name, status in statuses.items()
    }
    assert (report["maps"]["calls"], report["maps"]["adjustments_usd"]) == (5, Decimal("-19.5"))
    assert report["'007"]["total_usd"] == Decimal("420.333333333333334")
    assert (company.folder / "report.csv").read_bytes().startswith(b"\xef\xbb\xbfteam,calls,")


async def test_a_call_counts_in_the_month_in_which_it_was_admitted(company, monkeypatch):
    now = timegm((2030, 12, 31, 23, 59, 59))
    monkeypatch.setattr(time, "time", lambda: now)
    async with HeldUpstream() as upstream, company.gateway(upstream):
        upstream.hold()
        running = asyncio.create_task(company.ask())
        await eventually(lambda: upstream.held, 30)
        now += 2
        upstream.release()
        await asyncio.gather(running, company.ask(), company.ask())
    for month, calls in (("2031-01", 2), ("2030-12", 1)):
        settled = (await company.statuses())["maps"].settled
        assert company.report(month)["maps"]["total_usd"] == settled == calls * upstream.COST
        now -= 2


async def test_lines_that_were_sent_twice_count_once_and_a_damaged_one_is_named(company, upstream):
    async with company.gateway(upstream):
        await company.ask()
    await admin.adjust("maps", Decimal(1), "Spent elsewhere")
    [file] = company.folder.glob("audit/*")
    lines = file.read_bytes()
    file.with_suffix(".jsonl.gz").write_bytes(gzip.compress(lines))
    assert company.report()["maps"]["total_usd"] == 3

    file.write_bytes(lines[:-20] + lines)
    with pytest.raises(duckdb.Error, match=rf"Malformed JSON in file .*{file.name}"):
        company.report()


async def test_the_commands_print_status_and_write_the_csv(company, monkeypatch, capsys):
    for command in (["adjust", "maps", "12.50", "Elsewhere"], ["adjust", "maps", "-2", "Refund"]):
        monkeypatch.setattr(sys, "argv", ["admin", *command])
        await asyncio.to_thread(admin.main)
    with pytest.raises(ConfigError, match=r"has spent only \$10\.5 "):
        await admin.adjust("maps", Decimal(-11), "Too much")
    await admin.status()
    assert capsys.readouterr().out == "maps: $10.5 settled and $0 reserved of $500\n"

    output, files = company.folder / "month.csv", company.folder.glob("audit/*")
    process = await start_module(
        "examples.company.finance", this_month(), *files, "--output", output
    )
    assert await process.communicate() == (b"", b"")
    assert output.read_bytes().endswith(b"\r\nmaps,0,0,0,0,10.5,10.5\r\n")
    with pytest.raises(LookupError, match="no spending in 1999-01"):
        company.report("1999-01")
