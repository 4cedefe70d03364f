import json
import math

from svir.testing import FakeServer
from tests.support import answer, eventually, run_example, start_example

LABEL = {"topic": "bug", "urgent": False}
GOOD = answer(json.dumps(LABEL))


def ticket_of(request):
    return request.body["messages"][1]["content"]


def files(folder, count):
    lines = [json.dumps({"id": n, "text": f"t\u2028{n}"}, ensure_ascii=False) for n in range(count)]
    (folder / "in").write_bytes("\r\n".join([*lines, "", ""]).encode("utf-8-sig"))
    return folder / "in", folder / "out"


async def test_after_kill_9_no_answer_is_paid_for_twice(tmp_path):
    tickets, results = files(tmp_path, 40)
    async with FakeServer(*[GOOD] * 15, 400, lambda request: [math.inf]) as first:
        process = await start_example("batch", tickets, results, SVIR_URL=first.url, SVIR_MODEL="m")
        await eventually(lambda: len(first.requests) == 16 + 8, 60)
        process.kill()
        await process.communicate()
    assert not results.exists()

    async with FakeServer("Not JSON.", lambda request: GOOD) as second:
        status, out, bar = await run_example(
            "batch", tickets, results, SVIR_URL=second.url, SVIR_MODEL="m"
        )
    assert (status, out) == (0, "") and "40/40" in bar and "model" not in bar
    assert len(second.requests) == 40 - 15 + 1
    assert not {*map(ticket_of, first.requests[:15])} & {*map(ticket_of, second.requests)}
    written = [json.loads(line) for line in results.read_text().splitlines()]
    assert written == [{"id": n, **LABEL} for n in range(40)]


async def test_a_budget_with_room_for_one_reservation_makes_calls_wait_until_it_is_spent(tmp_path):
    tickets, results = files(tmp_path, 12)
    # At the price of an unlisted model, a call reserves about $0.077 and costs $0.015.
    async with FakeServer(lambda request: answer(GOOD.text, input=0, output=100)) as server:
        variables = {"SVIR_URL": server.url, "SVIR_MODEL": "m", "SVIR_BUDGET": "0.145"}
        status, _, errors = await run_example("batch", tickets, results, **variables)
    assert status == 1 and "7 tickets failed" in errors
    assert len(results.read_text().splitlines()) == len(server.requests) == 5


async def test_a_bad_file_is_refused_before_anything_is_sent(tmp_path):
    (tmp_path / "in").write_text('{"id": 1, "text": "a"}\n{"id": 2, "text": null}')
    async with FakeServer() as server:
        status, _, errors = await run_example(
            "batch", tmp_path / "in", tmp_path / "out", SVIR_URL=server.url, SVIR_MODEL="m"
        )
    assert (status, server.requests) == (1, []) and "line 2" in errors
