"""No credential is in any frame that an error keeps."""

import math
from functools import partial

import httpx
import pytest

import svir
from svir import Client, Request
from svir.layers import Auth, RedisStore, Token, standard
from svir.testing import FakeServer, FakeService
from tests.support import REQUEST, mock_http, unused_port
from tests.support.tracebacks import shown_by_loggers

KEY = "sk-" + "0123456789abcdef" * 10  # Long enough for the loggers to shorten it.


async def assert_clean(call, kind=svir.Error):
    try:
        await call()
    except kind as error:
        assert KEY[3:19] not in shown_by_loggers(error)
    else:
        pytest.fail("Nothing was raised.")


PLACES = {
    "key": lambda url: {"url": url, "api_key": KEY},
    "query": lambda url: {"url": f"{url}?key={KEY}"},
    "password": lambda url: {"url": url.replace("//", f"//me:{KEY}@")},
    "token": lambda url: {"url": url, "layers": [Auth(lambda: KEY)]},
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "reply",
    [svir.TransportError(), ["a", svir.TransportError()], 400, b"<html>", [math.inf], None],
    ids=["reset", "cut", "refused", "garbage", "stalled", "dead"],
)
async def test_a_failed_call_shows_no_credential(reply, place, engine):
    async with FakeServer(lambda request: reply) as server:
        url = server.url if reply else f"http://127.0.0.1:{unused_port()}"
        async with Client.openai(**PLACES[place](url), engine=engine) as client:
            stack = client.with_layers(*standard(retries=0, first_token=0.2))
            await assert_clean(partial(stack.complete, REQUEST))


async def test_a_failed_listing_shows_no_credential(engine):
    url = f"http://127.0.0.1:{unused_port()}?key={KEY}"
    async with Client.openai(url, engine=engine) as client:
        await assert_clean(partial(client.models, headers={"authorization": KEY}))


async def test_a_bug_below_the_transport_says_where_it_is_and_shows_no_credential():
    def handler(request):
        raise KeyError("bug")

    async with mock_http(handler) as http:
        client = Client.openai("https://mock.invalid", api_key=KEY, http=http)
        await assert_clean(partial(client.complete, REQUEST), KeyError)
        with pytest.raises(KeyError, match="in handler"):
            await client.complete(REQUEST)


def failing_provider():
    secret = KEY
    raise httpx.ConnectError(f"{len(secret)}")


@pytest.mark.parametrize(
    "get_token", [failing_provider, lambda: f"{KEY}\nx", lambda: Token(KEY, expires_in=-1)]
)
async def test_a_failure_of_auth_shows_no_credential(get_token):
    await assert_clean(partial(Client(FakeService(), [Auth(get_token)]).complete, REQUEST))


@pytest.mark.parametrize(
    "make",
    [
        partial(Client.openai, "http://mock.invalid", api_key=KEY),
        partial(Client.anthropic, f"https://me:{KEY}@mock.invalid:port"),
        partial(Client.openai_responses, api_key=KEY, engine="other"),
        partial(Request, "", headers={"authorization": KEY}),
        partial(REQUEST.replace, headers={"authorization": KEY}, max_tokens=0),
        partial(REQUEST.with_headers, {"authorization": f"{KEY}\nx"}),
        partial(Client(FakeService()).with_settings, headers={"api-key": KEY}, seed="1"),
        partial(RedisStore, f"other://:{KEY}@host"),
        partial(Auth, KEY),
    ],
)
async def test_a_bad_setting_shows_no_credential(make):
    await assert_clean(make, svir.ConfigError)


def test_the_error_that_the_caller_was_handling_keeps_its_frames():
    try:
        raise KeyError
    except KeyError as handled:
        with pytest.raises(svir.ConfigError):
            Request("")
        assert handled.__traceback__ is not None
