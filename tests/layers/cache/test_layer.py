import asyncio
import math
import os
from decimal import Decimal
from enum import StrEnum

import pytest

import svir
from svir import (
    Client,
    Completion,
    Document,
    Image,
    Message,
    Opaque,
    Reasoning,
    Text,
    TextFile,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
)
from svir.layers import Cache, MemoryStore, RedisStore, standard
from svir.testing import FakeService, check_layer
from tests.support import REQUEST, answer, served
from tests.support.gateway import READERS, ask, gateway, sdk_for
from tests.support.notes import notes_of
from tests.support.stores import DictStore

Team = StrEnum("Team", ["maps"])


def counting(**options):
    service = FakeService(lambda request: f"Answer {len(service.requests)}.")
    return Client(service, [Cache(**options)])


async def share(first, second, **options):
    client = counting(**options)
    return (await client.complete(first)).text == (await client.complete(second)).text


def having(**context):
    return REQUEST.replace(context=context)


async def test_it_keeps_the_contract():
    await check_layer(Cache, unchanged=True)


async def test_a_hit_has_the_first_answer_no_charges_and_a_note():
    signed = Opaque(api="messages", provider="anthropic", data={"signature": "s"})
    thought = Reasoning("Hm.", source="thinking", opaque=signed)
    parts = [thought, Text("Let me look."), ToolCall(id="c", name="look", arguments="{}")]
    reply = Completion(parts=parts, finish="tool_calls", usage=Usage(input=9, output=4))
    async with served(reply, api="messages", layers=[Cache()]) as (_, client):
        with notes_of("cache") as notes:
            async with client.stream(REQUEST) as miss:
                first = await miss.completion()
            async with client.stream(REQUEST) as hit:
                *events, last = [event async for event in hit]
    assert last.completion == first and first.parts[0].opaque and Text("Let me look.") in events
    assert (len(first.charges), last.completion.charges, notes) == (1, (), [{"result": "hit"}])
    assert (miss.response.status, hit.response) == (200, None)


@pytest.mark.parametrize(
    "other",
    [
        *(REQUEST.replace(**{name: 0}) for name in ("temperature", "top_p", "seed")),
        *(REQUEST.replace(**{name: "x"}) for name in ("model", "system", "effort", "stop")),
        REQUEST.replace(system=""),
        REQUEST.replace(tools=[Tool("look")]),
        REQUEST.replace(extra={"user": None}),
        REQUEST.replace(response_format="json"),
        REQUEST.user(""),
        REQUEST.with_headers({"anthropic-beta": "x"}),
        having(team=None),
    ],
)
async def test_any_difference_in_the_request_is_a_miss(other):
    assert not await share(REQUEST, other) and await share(other, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (having(team="a"), having(team="b")),
        (having(team=1), having(team="1")),
        (having(team=1), having(team=True)),
        (having(team=["a", "b"]), having(team=["a,b"])),
        (having(team="\ud800"), having(team="\ud801")),
        (having(team={1: "a"}), having(team={"1": "a"})),
        (having(team=Decimal(1)), having(team="1")),
        tuple(REQUEST.with_headers({"authorization": f"Bearer {key}"}) for key in "ab"),
    ],
)
async def test_no_team_gets_anothers_answer(one, other):
    assert not await share(one, other) and not await share(other, one)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (having(a=1, b={"c": 2, "d": 3}), having(b={"d": 3.0, "c": 2}, a=1)),
        (having(team=Team.maps), having(team="maps")),
        (REQUEST.replace(extra={"a": 1, "b": 2}), REQUEST.replace(extra={"b": 2.0, "a": 1})),
        (REQUEST, REQUEST.with_headers({"traceparent": "00-1", "tracestate": "a=b"})),
    ],
)
async def test_equal_requests_share_however_they_were_written(one, other):
    assert await share(one, other)


async def test_a_context_or_key_that_is_not_json_is_always_a_miss():
    (loop := []).append(loop)
    for value in (object(), Decimal(1), {1}, b"a", math.nan, loop, {1: 2}, 10**5000):
        with notes_of("cache") as notes:
            assert not await share(having(team=value), having(team=value))
            assert not await share(REQUEST, REQUEST, key=lambda request, value=value: value)
        assert notes == [{"result": "miss", "reason": "not_json"}] * 4


async def test_a_key_replaces_the_context_and_the_headers_but_not_the_request():
    by_team = {"key": lambda request: request.context["team"]}
    mine = having(team="a", user=object()).with_headers({"x-user": "1"})
    assert await share(mine, having(team="a"), **by_team)
    assert not await share(mine, having(team="b"), **by_team)
    assert not await share(mine, mine.user("And then?"), **by_team)


@pytest.mark.parametrize("in_a_result", [False, True])
@pytest.mark.parametrize(("kind", "name"), [(TextFile, "a"), (Document, "a"), (Image, "a.png")])
async def test_a_file_counts_by_its_name_and_content(kind, name, in_a_result, tmp_path):
    async def text_for(part):
        result = ToolResult(call_id="c", content="", attachments=[part])
        message = Message(role="tool", parts=[result]) if in_a_result else Message.user(part)
        return (await client.complete(REQUEST.message(message))).text

    def saved(path, content):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        os.utime(path, (0, 0))
        return kind.from_path(path)

    client = counting()
    first = await text_for(saved(tmp_path / name, b"one"))
    assert await text_for(saved(tmp_path / "copy" / name, b"one")) == first
    assert await text_for(kind.from_bytes(b"one", "image/png" if kind is Image else name)) == first
    assert await text_for(saved(tmp_path / name, b"two")) != first
    assert kind is Image or await text_for(saved(tmp_path / "b", b"one")) != first


async def test_an_answer_is_not_kept_if_its_file_changed_on_the_way(tmp_path):
    @svir.layer
    async def edits(request, inner):
        path.write_text("two")
        return await inner.call(request)

    (path := tmp_path / "notes.txt").write_text("one")
    client = Client(FakeService("About two."), [Cache(store := DictStore()), edits])
    await client.complete(REQUEST.user(TextFile.from_path(path)))
    assert store.entries == {}


async def test_a_file_that_cannot_be_read_gets_the_transports_error(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    async with served(layers=[Cache()]) as (_, client):
        for name in ("missing", "pipe"):
            with pytest.raises(svir.AttachmentError, match=name):
                await client.complete(REQUEST.user(TextFile.from_path(tmp_path / name)))


@pytest.mark.parametrize(
    ("reply", "keep"),
    [
        *((answer(finish=each), None) for each in ("length", "content_filter", "refusal", "other")),
        (answer(), lambda done: done.text != "Noon."),
        (answer(), lambda done: done.parse(int)),
    ],
)
async def test_only_a_whole_answer_that_keep_agrees_to_is_kept(reply, keep):
    client = Client(FakeService(reply, "7"), [Cache(keep=keep)])
    assert [(await client.complete(REQUEST)).text for _ in range(3)] == ["Noon.", "7", "7"]


@pytest.mark.parametrize(("ttl", "then"), [(300, "Answer 2."), (None, "Answer 1.")])
async def test_an_answer_lasts_for_the_ttl(ttl, then, clock):
    client, texts = counting(ttl=ttl), []
    for wait in (0, 299, 2):
        await asyncio.sleep(wait)
        texts.append((await client.complete(REQUEST)).text)
    assert texts == ["Answer 1.", "Answer 1.", then]


async def test_the_store_has_only_hashes_and_answers_and_has_them_before_the_last_event(clock):
    store, secret = DictStore(put=0.5), "Kestrel"
    reply = answer(extra={"metadata": {"who": secret}, "service_tier": "flex"})
    request = having(team=secret).user(secret).with_headers({"authorization": secret})
    async with Client(FakeService(reply), [Cache(store)]).stream(request) as stream:
        assert [len(store.entries) async for _ in stream] == [0, 1]
    assert secret not in str(store.entries) and "flex" in str(store.entries)


@pytest.mark.parametrize(
    ("faults", "seconds", "result"),
    [
        ({"get": OSError("password"), "put": math.inf}, 0, "miss"),
        ({"get": math.inf, "put": math.inf}, 1, "miss"),
        ({"put": OSError("password")}, 0, "not_stored"),
        ({"put": math.inf}, 1, "not_stored"),
    ],
)
async def test_a_store_that_is_down_or_silent_costs_a_second_at_most(
    faults, seconds, result, clock
):
    client = counting(store=DictStore(**faults))
    with notes_of("cache") as notes:
        assert (await client.complete(REQUEST)).text == "Answer 1."
    assert clock() == pytest.approx(seconds) and "password" not in str(notes)
    assert [(each["result"], each["reason"]) for each in notes] == [(result, "store_unavailable")]


async def test_a_dead_valkey_costs_a_miss(valkey):
    client = counting(store=(store := RedisStore(valkey.url)))
    assert [(await client.complete(REQUEST)).text for _ in range(2)] == ["Answer 1."] * 2
    valkey.stop()
    assert (await client.complete(REQUEST)).text == "Answer 2."
    await store.aclose()


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: b"",
        lambda entry: b"\xff\x00",
        lambda entry: entry[:-9],
        lambda entry: entry.replace(b'"version":1', b'"version":2'),
        lambda entry: entry.replace(b'"parts"', b'"other"'),
        lambda entry: b'{"version":1,"answer":' + b"[" * 100_000,
        lambda entry: 7,
    ],
)
async def test_an_unreadable_entry_is_a_miss_and_is_replaced(damage):
    client = counting(store=(store := DictStore()))
    await client.complete(REQUEST)
    store.entries = {key: damage(entry) for key, entry in store.entries.items()}
    with notes_of("cache") as notes:
        assert [(await client.complete(REQUEST)).text for _ in range(2)] == ["Answer 2."] * 2
    assert notes == [{"result": "miss", "reason": "unreadable_entry"}, {"result": "hit"}]


@pytest.mark.parametrize("request_", [REQUEST, having(team=object())])
async def test_offline_a_miss_is_rejected_unsent(request_):
    with pytest.raises(svir.RejectedError) as caught:
        await Client(FakeService(), standard(per_call=[Cache(offline=True)])).complete(request_)
    assert (caught.value.reason, caught.value.sent) == ("cache_miss", False)


@pytest.mark.parametrize("upstream", ["chat", "messages", "responses"])
async def test_a_hit_replays_through_the_gateway_streamed_or_whole(api, upstream):
    call = ToolCall(id="call_1", name="look", arguments='{"port": "Brest"}')
    parts = [Reasoning("Hm.", source="reasoning_content"), "Let me look.", call]
    reply = Completion(parts=parts, finish="tool_calls", usage=Usage(input=9, output=4))
    keys = {"key": {"team": "maps"}, "other": {"team": "ads"}}
    async with (
        served(reply, "For ads.", api=upstream, layers=standard(per_call=[Cache()])) as (_, client),
        gateway(client, authenticate=keys) as url,
        sdk_for(api, url) as sdk,
        sdk_for(api, url, api_key="other") as others,
    ):
        miss, *hits = [READERS[api](await ask(sdk, api, each)) for each in (True, True, False)]
        assert READERS[api](await ask(others, api, False))["text"] == "For ads."
    assert hits == [miss, miss] and miss["calls"] and miss["reasoning"] == "Hm."


@pytest.mark.parametrize(
    "settings",
    [
        *({"store": each} for each in ("cache.db", {}, MemoryStore)),
        *({"ttl": each} for each in (0, -1, "1h")),
        {"key": "team"},
        {"keep": asyncio.sleep},
        {"offline": "no"},
    ],
)
def test_a_senseless_setting_is_refused(settings):
    with pytest.raises(svir.ConfigError):
        Cache(**settings)
