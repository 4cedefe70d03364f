import asyncio
import math

import pytest

import svir
from svir import Client, Completion, Usage
from svir.layers import Cache
from svir.testing import FakeService
from tests.support import served
from tests.support.gateway import gateway, sdk_for
from tests.support.notes import notes_of
from tests.support.stores import DictStore


def texts_sent(service):
    return [[turn.parts[0].text for turn in each.messages] for each in service.requests]


async def test_only_new_texts_are_sent_and_counted():
    texts = ["moon", "ebb", "spring tide", "ebb", "flood"]
    async with served() as (server, bare):
        client = bare.with_layers(Cache())
        await client.embed("m", ["flood", "moon"])
        with notes_of("cache") as notes:
            mixed, hit = await client.embed("m", texts), await client.embed("m", texts)
        assert [each.body["input"] for each in server.requests[1:]] == [["ebb", "spring tide"]]
        plain, new = await bare.embed("m", texts), await bare.embed("m", ["ebb", "spring tide"])
    assert mixed.vectors == hit.vectors == plain.vectors and hit.model == plain.model
    assert (mixed.usage, hit.usage) == (new.usage, Usage(input=0, output=0))
    assert notes == [{"result": "partial", "hits": 2, "misses": 2}, {"result": "hit"}]


async def test_the_model_the_length_and_the_context_all_count():
    client = Client(service := FakeService(), [Cache()])
    for _ in range(2):
        for model, options in (("m", {}), ("n", {}), ("m", {"dimensions": 4})):
            await client.embed(model, ["ebb"], **options)
        await client.embed("m", ["ebb"], context={"team": "a"})
    assert len(service.requests) == 4


async def test_equal_batches_are_not_shared_while_they_run(clock):
    client = Client(service := FakeService(lambda request: [1]), [Cache()])
    await asyncio.gather(*(client.embed("m", ["ebb"]) for _ in range(2)))
    assert texts_sent(service) == [["ebb"], ["ebb"]]


async def test_a_silent_store_costs_one_second_and_one_note_for_the_whole_batch(clock):
    client = Client(FakeService(), [Cache(DictStore(get=math.inf, put=math.inf))])
    with notes_of("cache") as notes:
        assert len((await client.embed("m", map(str, range(200)))).vectors) == 200
    assert (clock(), len(notes)) == (pytest.approx(1), 1)


async def test_a_reply_with_too_few_vectors_is_an_error_and_is_not_kept():
    short = Completion(parts=(), finish="stop", vectors=[[1.0]])
    with pytest.raises(svir.ProtocolError):
        await Client(FakeService(short), [Cache(store := DictStore())]).embed("m", ["a", "b"])
    assert store.entries == {}


async def test_offline_one_new_text_is_a_miss():
    await Client(FakeService(), [Cache(store := DictStore())]).embed("m", ["a", "b"])
    offline = Client(FakeService(), [Cache(store, offline=True)])
    assert len((await offline.embed("m", ["b"])).vectors) == 1
    with pytest.raises(svir.RejectedError, match="offline"):
        await offline.embed("m", ["b", "c"])


async def test_hits_replay_through_the_gateway():
    service = FakeService()
    async with gateway(Client(service, [Cache()])) as url, sdk_for("chat", url) as sdk:
        miss, hit = [await sdk.embeddings.create(model="m", input=["a", "b"]) for _ in range(2)]
    assert hit.data == miss.data and hit.usage.total_tokens == 0 and len(service.requests) == 1
