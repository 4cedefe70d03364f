import json
import sys
from hashlib import sha256

import pytest

from examples.company import admin
from svir import ConfigError
from tests.support import eventually
from tests.support.company import named, start_module

BOBS = {"team": "maps", "sha256": sha256(b"bob's key").hexdigest()}
ONLY_BOB = json.dumps({"bob": BOBS}, indent=2)


async def test_keys_are_made_replaced_and_revoked_while_it_runs(company, upstream, log):
    async def statuses_after(change, *keys):
        await eventually(lambda: any(change.items() <= line.items() for line in log), 30)
        return [(await company.ask(key)).status_code for key in keys]

    async with company.gateway(upstream):
        bobs = admin.new_key("bob", "maps")
        assert await statuses_after({"added": ["bob"]}, bobs, "wrong", "") == [200, 401, 401]
        newer = admin.new_key("bob", "maps")
        assert await statuses_after({"changed": ["bob"]}, bobs, newer) == [401, 200]
        admin.revoke("bob")
        assert await statuses_after({"removed": ["bob"]}, newer, company.key) == [401, 200]
    files = [each.read_bytes() for each in company.folder.rglob("*") if each.is_file()]
    assert not any(key in repr((files, log)) for key in (company.key, bobs, newer))


async def test_the_last_good_file_stays_in_force_and_the_log_says_why(company, upstream, log):
    bad_files = [
        (b"", "line 1 column 1"),
        (ONLY_BOB[:-1], "half written"),
        (ONLY_BOB + "\0\0", "Extra data"),
        (ONLY_BOB.replace("bob", "b\xf6b").encode("latin-1"), "can't decode byte 0xf6"),
        (f"[{ONLY_BOB}]", "Expected `object`, got `array`"),
        (ONLY_BOB.replace('"team"', '"teem"'), "Entry 1: Object contains unknown field `teem`"),
        (ONLY_BOB.replace(BOBS["sha256"], "a pasted key"), "$.sha256"),
        ('{"a pasted key": "maps"}', "Entry 1: Expected `object`"),
        (f'{ONLY_BOB[:-1]}, "bob": {json.dumps(BOBS)}}}', "'bob' is given 2 times"),
        (json.dumps({"bob": BOBS, "eve": BOBS}), "key:eve has the same hash as key:bob"),
        (None, "No such file"),
    ]
    async with company.gateway(upstream):
        for content, cause in bad_files:
            log.clear()
            if content is None:
                (company.folder / "keys.json").unlink()
            else:
                company.write("keys.json", content.encode() if type(content) is str else content)
            await eventually(lambda: named("file refused", log), 30)
            replies = [await company.ask(key) for key in (company.key, "bob's key")]
            assert [each.status_code for each in replies] == [200, 401]
            [line] = named("file refused", log)
            assert line["file"] == "keys.json" and cause in line["cause"]
            assert "a pasted key" not in repr(line)
        company.write("keys.json", ONLY_BOB.encode())
        await eventually(lambda: named("file loaded", log), 30)
        assert (await company.ask("bob's key")).status_code == 200


async def test_a_file_may_be_saved_as_windows_saves_it(company, upstream, log):
    async with company.gateway(upstream):
        for encoding in ("utf-8-sig", "utf-16"):
            log.clear()
            digest = sha256(encoding.encode()).hexdigest().upper()
            text = json.dumps({"Zoë": BOBS | {"sha256": digest}}, indent=2, ensure_ascii=False)
            company.write("keys.json", f"{text}\n".replace("\n", "\r\n").encode(encoding))
            await eventually(lambda: named("file loaded", log), 30)
            assert (await company.ask(encoding)).status_code == 200
            assert named("call admitted", log)[0]["user"] == "key:Zoë"


async def test_a_worker_with_no_good_file_does_not_start(company):
    company.write("replicas.json", {"gpu-1": "http://127.0.0.1:1"})
    company.write("keys.json", ONLY_BOB[:20].encode())
    process = await start_module("uvicorn", "examples.company.app:app", "--port=0", "--ws=none")
    _, errors = await process.communicate()
    assert process.returncode != 0 and b"keys.json cannot be used" in errors


async def test_a_team_sees_and_calls_only_its_own_models(company, upstream):
    company.write("teams.json", {"maps": {"usd": 500, "models": ["emb*"]}})
    async with company.gateway(upstream) as http:
        listed = await http.get("/v1/models", headers={"api-key": company.key})
        assert [each["id"] for each in listed.json()["data"]] == ["embed"]
        assert (await company.ask()).status_code == 404


def test_a_mistyped_command_changes_nothing(company, monkeypatch):
    before = (company.folder / "keys.json").read_bytes()
    with pytest.raises(ConfigError, match="no team named 'mpas'"):
        admin.new_key("bob", "mpas")
    monkeypatch.setattr(sys, "argv", ["admin", "revoke", "alcie"])
    with pytest.raises(SystemExit, match="no key named 'alcie'"):
        admin.main()
    assert (company.folder / "keys.json").read_bytes() == before
