import asyncio
import base64
import json
import math
import struct

import httpx
import pytest

import svir
from svir import Client, Completion, Message, Request, Text, Usage
from svir.layers import Balance, Cache, Fallback, Price, Prices, RateLimit, Retry, SpendLimit
from svir.server import http_client
from svir.testing import FakeService
from tests.support import mock_http, served
from tests.support.gateway import sdk_for


async def embedded(reply, texts=("a", "b"), **options):
    content = reply if isinstance(reply, bytes) else json.dumps(reply)
    async with (
        mock_http(lambda request: httpx.Response(200, content=content)) as http,
        Client.openai("https://mock.invalid", http=http) as client,
    ):
        return await client.embed("m", texts, **options)


def data(*vectors, indexes=None):
    return {
        "data": [
            {"index": n, "embedding": v} for n, v in zip(indexes or range(9), vectors, strict=False)
        ]
    }


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_long_list_is_split_and_its_vectors_are_in_order(api, engine):
    texts = [f"tide {n}" for n in range(2100)] + ["long " * 50_000] * 2
    async with served(api=api, engine=engine) as (server, client):
        done = await client.embed("m", iter(texts), dimensions=8)
    expected = await Client(FakeService()).embed("m", texts, dimensions=8)
    assert [len(each.body["input"]) for each in server.requests] == [2048, 53, 1]
    assert max(map(math.dist, done.vectors, expected.vectors)) < 1e-6 and len(done.vectors) == 2102
    assert (done.usage.input, server.requests[0].path) == (104_200, "/v1/embeddings")


async def test_the_blocking_client_embeds_and_no_texts_make_no_call():
    service = FakeService(Completion(parts=[], finish="stop", vectors=[[1.0, 2.0]]))
    with Client(service).blocking() as client:
        assert (client.embed("m", []).vectors, client.embed("m", ["a"]).vectors) == ((), [[1, 2]])
    assert len(service.requests) == 1


async def test_floats_and_base64_are_read_by_their_index():
    packed = base64.b64encode(struct.pack("<2f", 0.5, -1)).decode()
    done = await embedded(data([3, 4.5], packed, indexes=[1, None]))
    assert (done.vectors, done.usage) == ([[0.5, -1], [3, 4.5]], None)


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (data([1]), "protocol"),
        (data([1], [1], [1]), "protocol"),
        (data([1], [1, 2]), "protocol"),
        (data([], []), "protocol"),
        (data([1], None), "protocol"),
        (data([1], [2], indexes=[0, 0]), "protocol"),
        (data([1], "AAA="), "protocol"),
        (data([1], "AADAfw=="), "protocol"),
        (json.dumps(data([1], [2])).encode()[:-9], "truncated_stream"),
        (b"<html>", "protocol"),
        ({"error": {"message": "Overloaded."}}, "server"),
    ],
)
async def test_a_faulty_reply_is_an_error_and_never_a_shorter_list(reply, kind):
    with pytest.raises(svir.Error) as caught:
        await embedded(reply)
    assert caught.value.kind == kind


@pytest.mark.parametrize(
    ("texts", "options", "cause"),
    [
        (["a", ""], {}, "position 1"),
        ("ab", {}, "list of str"),
        (["a"], {"dimensions": 9}, "ignored `dimensions`"),
    ],
)
async def test_bad_input_is_named(texts, options, cause):
    with pytest.raises(svir.Error, match=cause):
        await embedded(data([1]), texts, **options)


async def test_a_server_with_no_base64_is_asked_for_floats_and_one_with_no_embeddings_says_so():
    async with served(svir.BadRequestError("Unknown field: encoding_format")) as (server, client):
        await client.embed("m", ["a"])
    assert "encoding_format" not in server.requests[1].body
    async with served(api="messages") as (_, client):
        with pytest.raises(svir.UnsupportedError, match="no embeddings"):
            await client.embed("m", ["a"])


async def test_layers_written_for_chat_work_as_they_are(telemetry):
    @svir.layer
    async def redact(request, inner):
        def cleaned(message):
            return Message(
                role=message.role, parts=[Text(p.text.replace("Ada", "X")) for p in message.parts]
            )

        request = request.replace(
            messages=[*map(cleaned, request.messages)], system="Be brief.", max_tokens=500
        )
        return (await inner.call(request)).map_text(lambda pieces: pieces)

    spending = SpendLimit(1, prices=Prices({"m": Price(10_000, 10**6)}))
    layers = [
        *telemetry.layers,
        Cache(),
        redact,
        Retry(backoff=0),
        RateLimit(tokens=12, max_wait=0),
        spending,
    ]
    async with served(503, layers=layers) as (server, client):
        first, again = [
            await client.embed("m", ["Ada sails"], context={"tenant": "a"}) for _ in range(2)
        ]
        assert (
            len(
                (
                    await client.embed("m", ["Ada sails"], dimensions=4, context={"tenant": "a"})
                ).vectors[0]
            )
            == 4
        )
        with pytest.raises(svir.RejectedError):
            await client.embed("m", ["tide " * 8], context={"tenant": "a"})
    assert first.vectors == again.vectors and float(await spending.spent()) == 0.04
    assert server.requests[1].body == {
        "model": "m",
        "input": ["X sails"],
        "encoding_format": "base64",
    }
    assert (
        telemetry.spans[0].name,
        telemetry.spans[0].attributes["gen_ai.usage.input_tokens"],
    ) == ("embeddings m", 2)


async def test_balance_takes_embeddings_and_fallback_never_does():
    down, spare = FakeService(lambda request: svir.ServerError()), FakeService()
    with pytest.raises(svir.ServerError):
        await Client(down, [Fallback(spare, when=lambda error: True)]).embed("m", ["a"])
    assert spare.requests == []
    pool = Client(Balance([down, spare]), [Retry(backoff=0)])
    assert all(await asyncio.gather(*(pool.embed("m", ["a"]) for _ in range(9))))


@pytest.mark.parametrize("form", [{}, {"encoding_format": "float"}])
async def test_the_gateway_serves_them_to_the_openai_sdk(form):
    done = Completion(
        parts=[], finish="stop", vectors=[[0.5, 1], [2, 3]], usage=Usage(input=7, output=0)
    )
    async with http_client(service := FakeService(done), context={"team": "maps"}) as http:
        reply = await sdk_for("chat", http_client=http).embeddings.create(
            model="m", input=["a", "b"], dimensions=2, **form
        )
    assert ([each.embedding for each in reply.data], reply.usage.total_tokens) == (done.vectors, 7)
    assert service.requests == [
        Request("m", operation="embeddings", dimensions=2).user("a").user("b")
    ]
    assert service.requests[0].context == {"team": "maps"}


@pytest.mark.parametrize(
    "members",
    [{"input": []}, {"input": [[1, 2]]}, {"input": ["a", ""]}, {"dimensions": 0}, {"model": None}],
)
async def test_the_gateway_refuses_a_bad_body(members):
    async with http_client(FakeService()) as http:
        reply = await http.post(
            "http://gateway.invalid/v1/embeddings", json={"model": "m", "input": "a"} | members
        )
    assert reply.status_code == 400
