import asyncio
import json
import logging
import re
import sys
import time
from itertools import count

import botocore.session
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

import svir
from svir import Client
from svir.layers import Retry
from tests.support import REQUEST, sent, served
from tests.support.telemetry import Telemetry
from tests.support.tracebacks import shown_by_loggers

ID, SECRET, TOKEN = "AKIDEXAMPLEEXAMPLE00", "s3cr3t/" * 6, "t0k3n+" * 20
SIGNING = {"api": "converse", "region": "eu-west-1", "credentials": Credentials(ID, SECRET, TOKEN)}


class Source:
    def __init__(self, fetch):
        self.get_frozen_credentials = lambda: fetch().get_frozen_credentials()


def botocores_signature(url, headers, body):
    names = re.search("SignedHeaders=([^,]+)", headers["authorization"])[1].split(";")
    assert {"host", "x-amz-date", "x-amz-security-token"} <= {*names}
    request = AWSRequest("POST", url, {name: headers[name] for name in names}, body)
    request.context["timestamp"] = headers["x-amz-date"]
    auth = SigV4Auth(SIGNING["credentials"], "bedrock", "eu-west-1")
    signature = auth.signature(
        auth.string_to_sign(request, auth.canonical_request(request)), request
    )
    auth._inject_signature_to_request(request, signature)
    return request.headers["authorization"]


@pytest.mark.parametrize("model", ["m", "us.amazon.nova-v1:0", "arn:aws:bedrock:x:1:p/é ~+"])
async def test_the_signature_is_botocores_own_for_what_the_server_received(model, engine):
    async with served("ok", engine=engine, **SIGNING) as (server, client):
        await client.complete(REQUEST.replace(model=model).user("Marée?"))
        [received], url = server.requests, server.url
    body = json.dumps(received.body, separators=",:", ensure_ascii=False).encode()
    expected = botocores_signature(url + received.path, received.headers, body)
    assert received.headers["authorization"] == expected


async def test_each_attempt_is_signed_afresh_and_a_slow_source_blocks_nothing():
    numbers = count()

    def fetch():
        time.sleep(0.2)
        return Credentials(f"ID{next(numbers)}\n", SECRET)

    options = SIGNING | {"credentials": Source(fetch), "layers": [Retry(1, backoff=0.01)]}
    async with served(503, "ok", **options) as (server, client):
        call, ticks = asyncio.ensure_future(client.complete(REQUEST)), 0
        while not call.done():
            ticks += await asyncio.sleep(0.01, 1)
    assert (call.result().text, ticks > 10) == ("ok", True)
    assert [re.search(r"=(ID\d)/", r.headers["authorization"])[1] for r in server.requests] == [
        "ID0",
        "ID1",
    ]


async def test_nothing_that_signs_shows_in_an_error_a_log_or_a_span(engine, caplog):
    def echo(request):
        said = f"Canonical: {request.headers['x-amz-security-token']} {request.headers}"
        return svir.AuthenticationError("No.", server_message=said)

    caplog.set_level(logging.DEBUG, "botocore")
    telemetry = Telemetry()
    async with served(echo, engine=engine, layers=telemetry.layers, **SIGNING) as (server, client):
        try:
            await client.complete(REQUEST)
        except svir.AuthenticationError as error:
            shown = f"{shown_by_loggers(error)} {vars(error)} {client!r} {caplog.text}"
    shown += f"{telemetry.lines} {telemetry.spans[0].to_json()}"
    signature = server.requests[0].headers["authorization"][-64:]
    assert "Canonical" in shown
    assert not any(each[:14] in shown for each in (ID, SECRET, TOKEN, signature))


async def test_a_source_that_fails_is_named_but_not_quoted():
    def fetch():
        raise OSError(SECRET)

    with pytest.raises(svir.AuthenticationError, match="OSError") as raised:
        await sent(**SIGNING | {"credentials": Source(fetch)})
    assert SECRET[:14] not in shown_by_loggers(raised.value) and not raised.value.sent


@pytest.fixture
def environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_REGION", "eu-west-1\n")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    return monkeypatch


async def test_without_a_url_the_variables_and_then_botocores_chain_apply(environment):
    signed = await sent(REQUEST, None, api="converse")
    assert signed.url.host == "bedrock-runtime.eu-west-1.amazonaws.com"
    assert f"Credential={ID}/" in signed.headers["authorization"]
    environment.setenv("AWS_BEARER_TOKEN_BEDROCK", "k")
    assert (await sent(REQUEST, None, api="converse")).headers["authorization"] == "Bearer k"
    assert "authorization" not in (await sent(api="converse")).headers


async def test_the_region_of_the_url_is_signed_for(environment):
    url = "https://bedrock-runtime.us-west-2.amazonaws.com/model/x/converse"
    request = await sent(REQUEST, url, **SIGNING | {"region": None})
    assert request.url.path == "/model/m/converse-stream"
    assert "/us-west-2/bedrock/" in request.headers["authorization"]


@pytest.mark.parametrize(
    "region", ["us-gov-west-1", "cn-north-1", "eusc-de-east-1", "us-iso-east-1"]
)
async def test_a_regions_host_is_botocores(region):
    session = botocore.session.get_session()
    partition = session.get_partition_for_region(region)
    domain = session._get_internal_component("endpoint_resolver").get_partition_dns_suffix(
        partition
    )
    request = await sent(REQUEST, None, api="converse", region=region, api_key="k")
    assert request.url.host == f"bedrock-runtime.{region}.{domain}"


async def test_a_key_needs_no_botocore(environment):
    environment.setitem(sys.modules, "botocore.auth", None)
    assert (await sent(REQUEST, None, api="converse", api_key="k")).headers["authorization"]
    with pytest.raises(svir.ConfigError, match="`aws` extra"):
        Client.bedrock()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"region": "evil.example/", "api_key": "k"}, "region"),
        ({"api_key": "k", "credentials": SIGNING["credentials"]}, "not both"),
        ({"credentials": (ID, SECRET)}, "botocore's"),
        ({"url": "http://mock.invalid", "credentials": SIGNING["credentials"]}, "allow_http"),
    ],
)
def test_a_senseless_setting_is_refused_without_showing_a_secret(options, named, environment):
    with pytest.raises(svir.ConfigError, match=named) as raised:
        Client.bedrock(**options)
    assert SECRET[:14] not in shown_by_loggers(raised.value)


@pytest.mark.parametrize(
    ("variables", "host"),
    [
        ({"USE_FIPS_ENDPOINT": "true"}, "bedrock-runtime-fips.eu-west-1.amazonaws.com"),
        ({"USE_FIPS_ENDPOINT": "false"}, "bedrock-runtime.eu-west-1.amazonaws.com"),
        ({"USE_DUALSTACK_ENDPOINT": "True\n"}, "bedrock-runtime.eu-west-1.api.aws"),
        ({"ENDPOINT_URL": "https://mock.invalid"}, "mock.invalid"),
        (
            {"ENDPOINT_URL": "https://mock.invalid", "IGNORE_CONFIGURED_ENDPOINT_URLS": "true"},
            "bedrock-runtime.eu-west-1.amazonaws.com",
        ),
    ],
)
async def test_amazons_settings_choose_the_host(variables, host, environment):
    for name, value in variables.items():
        environment.setenv(f"AWS_{name}", value)
    assert (await sent(REQUEST, None, api="converse", api_key="k")).url.host == host


async def test_the_profile_may_ask_for_fips(environment, tmp_path):
    (config := tmp_path / "config").write_text("[default]\nuse_fips_endpoint = true\n")
    environment.setenv("AWS_CONFIG_FILE", str(config))
    assert "-fips." in (await sent(REQUEST, None, api="converse")).url.host


async def test_a_token_that_aws_calls_expired_is_replaced_for_the_retry():
    class Role(Source):
        def _invalidate(self, access_key):
            keys.remove(access_key)

    keys = ["STALE", "FRESH"]
    role = Role(lambda: Credentials(keys[0], SECRET, TOKEN))
    expired = svir.testing.Reply(
        b"{}", status=403, headers={"x-amzn-errortype": "ExpiredTokenException"}
    )
    options = SIGNING | {"credentials": role, "layers": [Retry(1, backoff=0)]}
    async with served(expired, "ok", **options) as (server, client):
        await client.complete(REQUEST)
    assert "=FRESH/" in server.requests[1].headers["authorization"]
