"""`previous_response_id`, from a gateway that keeps history."""

import asyncio
import json
import math
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

import httpx
import pytest

import svir
from svir import Client, Completion, Opaque, Reasoning, ToolCall
from svir.layers import MemoryStore, SqliteStore, on_note
from svir.server import Gateway
from svir.testing import FakeService
from tests.support import ALL_CLIENTS, ROOT, answer, served
from tests.support.gateway import gateway, sdk_for

AT = datetime.fromisoformat


class DictStore(dict):
    async def get(self, key):
        return super().get(key)

    async def put(self, key, value, ttl):
        self[key] = value


def echo():
    return FakeService(lambda request: f"Answer {len(request.messages)}.")


@asynccontextmanager
async def asking(service, store, context=None, **options):
    app = Gateway(service, authenticate={"key": context or {"team": "a"}}, history=store, **options)
    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(app), base_url="http://gw.test", headers={"x-api-key": "key"}
    ) as http:

        async def ask(input="Hi", after=None, path="/responses", **fields):
            body = {"model": "m", "input": input, "previous_response_id": after, **fields}
            reply = await http.post(path, json=body)
            if not fields.get("stream") or reply.is_error:
                return reply.json() | {"http": reply.status_code}
            return json.loads(reply.text.rpartition("data: ")[2])["response"]

        yield ask


def is_not_found(reply):
    return (reply["http"], reply["error"]["code"]) == (400, "previous_response_not_found")


def texts(request):
    return [part.text for message in request.messages for part in message.parts]


@pytest.mark.parametrize("upstream", ALL_CLIENTS)
@pytest.mark.parametrize("stream", [True, False])
async def test_the_sdk_runs_a_tool_loop_by_ids_on_any_upstream(upstream, stream):
    call = ToolCall(id="call_1", name="tide", arguments='{"port":"Oban"}')
    replies = Completion(parts=[call], finish="tool_calls"), answer()
    tools = [{"type": "function", "name": "tide", "parameters": {"type": "object"}}]
    async with (
        served(*replies, api=upstream) as (server, stack),
        gateway(stack, history=MemoryStore()) as url,
        sdk_for("responses", url) as sdk,
    ):

        async def ask(**fields):
            reply = await sdk.responses.create(model="m", tools=tools, stream=stream, **fields)
            return [event async for event in reply][-1].response if stream else reply

        first = await ask(input="When is high tide?")
        call_id = first.output[-1].call_id
        result = {"type": "function_call_output", "call_id": call_id, "output": "12:04"}
        second = await ask(input=[result], previous_response_id=first.id)
    assert (second.output_text, second.previous_response_id) == ("Noon.", first.id)
    sent = json.dumps(server.requests[1].body)
    assert sent.index("When is high tide?") < sent.index("Oban") < sent.index("12:04")
    assert "earlier tool call" not in sent and "not run" not in sent


async def test_it_keeps_the_input_and_the_answer_but_no_instructions_or_layers_changes():
    signed = Opaque(api="messages", provider="anthropic", data={"signature": "c2ln"})
    thought = Reasoning("Hm.", source="thinking", opaque=signed)
    service = FakeService(Completion(parts=[thought, "Noon."], finish="length"), "More.")
    remind = svir.layer(lambda request, inner: inner.call(request.user("Be brief.")))
    async with asking(Client(service, [remind]), MemoryStore()) as ask:
        first = await ask("When?", instructions="Speak Gaelic.", temperature=0.1)
        await ask("Go on.", first["id"])
    second = service.requests[1]
    assert texts(second) == ["When?", "Hm.", "Noon.", "Go on.", "Be brief."]
    assert (second.system, second.temperature, first["store"]) == (None, None, True)
    assert second.messages[1].parts[0] == thought


async def test_a_long_conversation_is_whole_may_branch_and_grows_in_line():
    store, sizes, ids = DictStore(), [], [None]
    async with asking(service := echo(), store) as ask:
        for number in range(40):
            ids.append((await ask(f"Question {number}.", ids[-1]))["id"])
            sizes.append(sum(map(len, store.values())))
        await ask("Instead.", ids[1])
    assert texts(service.requests[39])[::2] == [f"Question {number}." for number in range(40)]
    assert texts(service.requests[40]) == ["Question 0.", "Answer 1.", "Instead."]
    assert sizes[39] - sizes[29] == sizes[29] - sizes[19]


@dataclass
class Plan:
    name: str


@pytest.mark.parametrize(
    ("made", "used", "works"),
    [
        ({"a": Decimal("1.50"), "b": {1, 2, "x"}}, {"b": {"x", 2, 1}, "a": Decimal("1.5")}, True),
        ({"at": AT("2026-01-01T12:00Z")}, {"at": AT("2026-01-01T13:00+01:00")}, True),
        ({"plan": Plan("gold")}, {"plan": Plan("gold")}, True),
        ({"plan": Plan("gold")}, {"plan": Plan("free")}, False),
        ({"team": "a"}, {"team": "b"}, False),
        ({"team": 1}, {"team": "1"}, False),
        ({"team": Decimal(1)}, {"team": "1"}, False),
        ({"team": "a"}, {"team": "a", "user": "u"}, False),
        ({"team": "a"}, {"team": object()}, False),
    ],
)
async def test_an_id_works_in_any_worker_but_only_under_an_equal_context(
    made, used, works, tmp_path
):
    async with SqliteStore(tmp_path / "h.db") as store, asking(echo(), store, made) as ask:
        id = (await ask())["id"]
    async with SqliteStore(tmp_path / "h.db") as store, asking(echo(), store, used) as ask:
        reply, unknown = await ask(after=id), await ask(after="resp_0")
    assert is_not_found(unknown)
    assert reply["http"] == 200 if works else reply == unknown


async def test_nothing_is_kept_of_an_unstored_or_a_broken_answer():
    store = DictStore()
    async with asking(FakeService("a", ["a", 0.01, svir.ServerError()]), store) as ask:
        unstored, broken = await ask(store=False), await ask(stream=True)
        assert (unstored["store"], broken["status"], store) == (False, "failed", {})
        assert is_not_found(await ask(after=broken["id"]))


@pytest.mark.parametrize("first_turn", [None, b"", b"{}", b"\xff"])
async def test_an_id_is_not_found_once_any_turn_is_gone(first_turn):
    async with asking(echo(), store := DictStore()) as ask:
        second = await ask(after=(await ask())["id"])
        store[next(iter(store))] = first_turn
        assert is_not_found(await ask(after=second["id"]))


async def test_a_conversation_lasts_thirty_days_from_its_first_turn(monkeypatch):
    async with asking(echo(), DictStore()) as ask:
        first, began = await ask(), time.time()
        monkeypatch.setattr(time, "time", lambda: began + 29 * 86_400)
        second = await ask(after=first["id"])
        monkeypatch.setattr(time, "time", lambda: began + 31 * 86_400)
        assert is_not_found(await ask(after=second["id"]))


async def test_history_counts_towards_max_body_and_the_input_tokens():
    async with asking(echo(), MemoryStore(), max_body=5000) as ask:
        id = (await ask("tide " * 800))["id"]
        counted = await ask(None, id, "/responses/input_tokens", model=None)
        assert (counted["object"], counted["input_tokens"]) == ("response.input_tokens", 1010)
        assert (await ask("tide " * 400, id))["http"] == 413


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("seconds", [0, math.inf])
async def test_a_store_that_fails_or_stalls_costs_only_the_calls_that_need_it(
    seconds, stream, clock
):
    class Down:
        async def get(self, *_):
            await asyncio.sleep(seconds)
            raise OSError("down")

        put = get

    notes = []

    @svir.layer
    async def listen(request, inner):
        with on_note(lambda event, fields: notes.append(event)):
            return await inner.call(request)

    async with asking(Client(echo(), [listen]), Down()) as ask:
        reply = await ask(stream=stream)
        assert (reply["status"], reply["store"]) == ("completed", False)
        assert (await ask(after=reply["id"], stream=stream))["http"] == 503
    assert (notes, clock()) == (["store_unavailable"], 10 if seconds else 0)


async def test_a_turn_that_is_larger_than_the_store_is_not_said_to_be_stored():
    async with asking(echo(), MemoryStore(max_bytes=2000)) as ask:
        assert [(await ask("tide " * count))["store"] for count in (1, 1000)] == [True, False]


async def test_without_a_store_an_id_is_refused_by_name_and_tokens_are_still_counted():
    async with asking(echo(), None) as ask:
        assert "previous_response_id" in (await ask(after="resp_0"))["error"]["message"]
        assert (await ask("tide " * 8, path="/responses/input_tokens"))["input_tokens"] == 14


async def test_version_1_of_the_stored_form_opens(monkeypatch):
    fixture = json.loads((ROOT / "tests/fixtures/history-v1.json").read_text("utf-8"))
    store = DictStore({key: value.encode() for key, value in fixture["entries"].items()})
    context = {"team": "maps", "budget": Decimal("2.5"), "models": {"a", "b"}}
    monkeypatch.setattr(time, "time", lambda: fixture["written_at"])
    async with asking(service := echo(), store, context) as ask:
        await ask("Third.", fixture["id"])
    assert texts(service.requests[0]) == ["Marée ?", "Answer 1.", "Second.", "Answer 3.", "Third."]
