"""What an attempt is charged when it ends before its usage is reported."""

import asyncio
import math
from contextlib import suppress

import httpx
import pytest

from svir import Client, EventStream, Native
from svir.testing import FakeService
from tests.support import ALL_CLIENTS, REQUEST, answer, delta, mock_http, sse, turns


async def charge_after_leaving(client, request=REQUEST):
    async with client.stream(request) as stream:
        stream.on_end((outcomes := []).append)
        with suppress(TimeoutError):
            await asyncio.wait_for(stream.completion(), 100)
    await turns()
    return outcomes[0].charges[0]


async def charge_of_chunks(*steps, api="chat"):
    """Each step is a chunk of the reply, or a pause in seconds. Then the server hangs."""

    async def play():
        for step in (*steps, 1000):
            if isinstance(step, bytes):
                yield step
            else:
                await asyncio.sleep(step)

    async with mock_http(lambda request: httpx.Response(200, content=play())) as http:
        return await charge_after_leaving(ALL_CLIENTS[api]("https://mock.invalid", http=http))


async def test_the_first_pause_of_a_users_service_counts_from_its_call(clock):
    class Slow:
        async def call(self, request):
            await asyncio.sleep(10)
            return await FakeService([5, "a", math.inf]).call(request)

    assert (await charge_after_leaving(Client(Slow()))).usage.output == 3001


async def test_shown_reasoning_is_part_of_its_pause_wherever_the_chunks_are_cut(clock):
    thought, text = sse(delta(reasoning="word" * 100)), sse(delta(content="word"))
    apart = await charge_of_chunks(5, thought, text, thought, 3, text)
    together = await charge_of_chunks(5, thought + text + thought, 3, text)
    assert apart.usage.output == together.usage.output == 1602


async def test_an_input_of_zero_at_the_start_is_no_report(clock):
    opening = {"usage": {"input_tokens": 0, "output_tokens": 1}}
    text = {"type": "content_block_delta", "index": 0, "delta": {"text": "a"}}
    body = sse({"type": "message_start", "message": opening}, text)
    charge = await charge_of_chunks(body, api="messages")
    assert (charge.usage.input, charge.estimated) == (REQUEST.estimate_tokens(), True)


async def test_a_finished_answer_without_usage_is_charged_though_nobody_read_it():
    class Finished:
        async def call(self, request):
            return EventStream.of(answer("word" * 500, usage=None))

    async with Client(Finished()).stream(REQUEST) as stream:
        stream.on_end((outcomes := []).append)
        await turns()
    assert outcomes[0].charges[0].usage.output == 500


LINK = {"type": "url", "url": "https://e.test/a"}


@pytest.mark.parametrize(
    ("api", "part", "documents"),
    [
        ("messages", {"type": "image", "source": LINK}, 0),
        ("messages", {"content": [{"type": "document", "source": LINK}] * 2}, 2),
        ("gemini", {"fileData": {"fileUri": LINK["url"], "mimeType": "application/pdf"}}, 1),
        ("gemini", {"fileData": {"fileUri": LINK["url"], "mimeType": "image/png"}}, 0),
        ("converse", {"document": {"source": {"s3Location": {"uri": "s3://a/b"}}}}, 1),
        ("converse", {"image": {"source": {"s3Location": {"uri": "s3://a/b"}}}}, 0),
    ],
)
async def test_linked_documents_count_at_any_depth_and_images_do_not(api, part, documents, clock):
    request = REQUEST.user(Native(api, part))
    charge = await charge_after_leaving(Client(FakeService(["a", math.inf])), request)
    assert charge.usage.input == request.estimate_tokens() + documents * 100_000
