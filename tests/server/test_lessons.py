"""A 400 that depends on one team's request leaves another team's requests as they were."""

import json

import httpx
import pytest

from svir import Client
from svir.server import Gateway
from svir.testing import FakeServer, Reply

TOOL = {"type": "function", "name": "ferry", "parameters": {"type": "object", "properties": {}}}


@pytest.mark.parametrize(
    ("usual", "unusual", "message"),
    [
        (
            {"reasoning": {"summary": "detailed"}},
            {"reasoning": {"summary": "concise"}},
            "Unsupported value: 'reasoning.summary' does not support 'concise' with this model.",
        ),
        (
            {"tools": [TOOL], "tool_choice": "required"},
            {"reasoning": {"effort": "high"}},
            "tool_choice 'required' is not supported for this model when thinking is enabled",
        ),
        (
            {"max_output_tokens": 4000},
            {"input": "word " * 2000},
            "max_output_tokens must be <= 500: the context window has only 500 tokens left",
        ),
    ],
)
async def test_a_400_with_a_condition_is_not_remembered(usual, unusual, message):
    refusal = Reply(json.dumps({"error": {"message": message}}).encode(), status=400)
    body = {"model": "m", "input": "When?", **usual}
    async with (
        FakeServer("At noon.", refusal, "At noon.", "At noon.") as server,
        Client.openai_responses(server.url) as client,
    ):
        transport = httpx.ASGITransport(Gateway(client, authenticate=None))
        async with httpx.AsyncClient(transport=transport, base_url="http://gateway") as http:
            for each in (body, body | unusual, body):
                assert (await http.post("/v1/responses", json=each)).status_code == 200
    assert len(server.requests) == 4
    assert server.requests[-1].body == server.requests[0].body
