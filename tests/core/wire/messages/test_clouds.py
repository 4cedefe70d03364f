"""Claude on Vertex and on Bedrock Mantle, beside what Anthropic's SDK sends there."""

import json

import anthropic
import httpx2
import pytest

import svir
from svir import Client
from tests.support import REQUEST, mock_http, provider_at, sent
from tests.support.gateway import HI

VERTEX = "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5"
MANTLE = "https://bedrock-mantle.us-east-1.api.aws"


async def sent_by(sdk, **options):
    seen = []
    transport = httpx2.MockTransport(lambda request: seen.append(request) or httpx2.Response(200))
    async with sdk(**options, http_client=httpx2.AsyncClient(transport=transport)) as client:
        await client.messages.create(model="m", max_tokens=9, messages=HI, stream=True)
    return seen[0]


@pytest.mark.parametrize("ending", ["", "/", "/publishers/anthropic/models/x:rawPredict"])
async def test_vertex_gets_the_model_in_the_path_and_the_version_in_the_body(ending):
    ours = await sent(REQUEST, VERTEX + ending, api="messages", api_key="t")
    theirs = await sent_by(
        anthropic.AsyncAnthropicVertex, region="us-east5", project_id="p", access_token="t"
    )
    assert str(ours.url) == str(theirs.url)
    assert ours.headers["authorization"] == theirs.headers["authorization"]
    assert ours.json.keys() == json.loads(theirs.content).keys()


async def test_vertexs_version_can_be_changed_and_a_name_stays_in_its_place():
    request = REQUEST.replace(model="../c@1", extra={"anthropic_version": "vertex-2023-10-16"})
    ours = await sent(request, VERTEX, api="messages")
    assert ours.json["anthropic_version"] == "vertex-2023-10-16"
    assert ours.url.raw_path.endswith(b"/anthropic/models/..%2Fc%401:streamRawPredict")


@pytest.mark.parametrize("ending", ["", "/anthropic", "/anthropic/v1/messages"])
async def test_mantle_gets_its_path(ending):
    ours = await sent(REQUEST, MANTLE + ending, api="messages", api_key="k")
    theirs = await sent_by(
        anthropic.AsyncAnthropicBedrockMantle, aws_region="us-east-1", api_key="k"
    )
    assert (str(ours.url), ours.json["model"]) == (str(theirs.url), "m")
    assert ours.headers["authorization"] == theirs.headers["authorization"]


async def test_each_is_its_own_provider():
    assert await provider_at(VERTEX, "messages") == "gcp.vertex_ai"
    assert await provider_at(MANTLE, "messages") == "aws.bedrock"
    async with mock_http(None) as http, Client.anthropic(VERTEX, http=http) as vertex:
        with pytest.raises(svir.UnsupportedError, match="no list"):
            await vertex.models()
    with pytest.raises(svir.ConfigError, match="/projects/"):
        Client.anthropic("https://aiplatform.googleapis.com")
