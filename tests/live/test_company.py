"""What `scripts/gateway URL MODEL` runs, in front of a real server."""

from tests.support.company import trial
from tests.support.gateway import READERS, ask, sdk_for

LIMITS = {"chat": "max_tokens", "messages": "max_tokens", "responses": "max_output_tokens"}


async def test_each_sdk_gets_a_streamed_and_a_whole_answer(url, model):
    async with trial(url, model) as (address, key, _):
        for api, limit in LIMITS.items():
            async with sdk_for(api, address, api_key=key, timeout=100) as sdk:
                for stream in (True, False):
                    reading = READERS[api](
                        await ask(sdk, api, stream, model="smart", **{limit: 16})
                    )
                    assert reading["text"] and 0 < reading["usage"]["output"] <= 16


async def test_the_embedding_route_gives_real_vectors(url, model, embedding_model):
    async with (
        trial(url, model, SVIR_EMBEDDING_MODEL=embedding_model) as (address, key, _),
        sdk_for("chat", address, api_key=key) as sdk,
    ):
        reply = await sdk.embeddings.create(model="embed", input="When is high tide?")
    assert len(reply.data[0].embedding) == 384
