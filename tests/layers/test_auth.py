import asyncio
import itertools
import pickle
import threading

import pytest

import svir
from svir import AuthenticationError, Client
from svir.layers import Auth, Token
from svir.testing import FakeService
from tests.support import REQUEST, sent


def tokens(expires_in=None):
    numbers = itertools.count(1)

    async def get_token():
        await asyncio.sleep(1)
        return Token(f"t{next(numbers)}\n", expires_in=expires_in)

    return get_token


def echo(request):
    return request.headers["authorization"]


async def many(client, count=20):
    results = await asyncio.gather(
        *(client.complete(REQUEST) for _ in range(count)), return_exceptions=True
    )
    return {getattr(each, "text", None) or str(each) for each in results}


async def test_a_token_is_cached_and_renewed_early(clock):
    client = Client(FakeService(echo), layers=[Auth(tokens(expires_in=100))])
    assert await many(client) == {"Bearer t1"}
    await asyncio.sleep(70)
    assert await many(client) == {"Bearer t1"}
    await asyncio.sleep(15)
    assert await many(client) == {"Bearer t1", "Bearer t2"}
    assert await many(client) == {"Bearer t2"}


async def test_any_number_of_401s_share_one_refresh(clock, telemetry):
    delays = itertools.count()

    def refuse_the_first(request):
        stale = echo(request) == "Bearer t1"
        return [next(delays), AuthenticationError(status=401)] if stale else echo(request)

    client = Client(FakeService(refuse_the_first), layers=[*telemetry.layers, Auth(tokens())])
    assert await many(client) == {"Bearer t2"}
    assert {note["reason"] for note in telemetry.notes} == {"token", "new_token"}


@pytest.mark.parametrize(
    ("details", "calls"), [({"status": 401}, 2), ({"status": 403}, 1), ({"started": True}, 1)]
)
async def test_only_a_401_is_replayed_and_only_once(details, calls, clock):
    service = FakeService(lambda request: AuthenticationError(**details))
    with pytest.raises(AuthenticationError):
        await Client(service, layers=[Auth(tokens())]).complete(REQUEST)
    assert len(service.requests) == calls


@pytest.mark.parametrize(
    "said",
    [{"code": "UnrecognizedClientException"}, {"server_message": "Bearer Token has expired"}],
)
async def test_a_403_that_blames_the_token_is_replayed_too(said, clock):
    service = FakeService(AuthenticationError(status=403, **said), "ok")
    assert (await Client(service, layers=[Auth(tokens())]).complete(REQUEST)).text == "ok"


@pytest.mark.parametrize(
    ("trouble", "named"),
    [(KeyError("hunter2"), "KeyError"), (9999, "in time"), ("", "must give a string")],
)
async def test_a_provider_that_fails_or_hangs_fails_the_waiters_and_is_asked_again(
    trouble, named, clock
):
    troubles = [trouble]

    async def get_token():
        match troubles.pop() if troubles else "good":
            case Exception() as error:
                raise error
            case int(seconds):
                return await asyncio.sleep(seconds)
            case token:
                return token

    client = Client(FakeService(echo), layers=[Auth(get_token)])
    [message] = await many(client)
    assert named in message and "hunter2" not in message and clock() <= 10
    assert await many(client) == {"Bearer good"}


async def test_a_token_that_is_still_good_outlasts_a_failed_renewal(clock):
    given = [Token("t1", expires_in=100)]

    async def get_token():
        return given.pop()

    client = Client(FakeService(echo), layers=[Auth(get_token)])
    await many(client)
    await asyncio.sleep(90)
    assert await many(client) == {"Bearer t1"}


async def test_one_caller_leaving_does_not_cancel_the_refresh_of_the_others(clock):
    client = Client(FakeService(echo), layers=[Auth(tokens())])
    first, second = (asyncio.create_task(client.complete(REQUEST)) for _ in range(2))
    await asyncio.sleep(0.5)
    first.cancel()
    assert ((await second).text, clock()) == ("Bearer t1", 1)


async def test_a_plain_function_runs_in_a_thread_and_its_token_is_a_credential():
    auth = Auth(lambda: f"id{threading.get_ident()}", header="X-Token", scheme=None)
    token = (await sent(layers=[auth])).headers["x-token"]
    assert token.startswith("id") and token != f"id{threading.get_ident()}"
    with pytest.raises(Exception, match="allow_http"):
        await sent(url="http://mock.invalid", layers=[auth])


def test_a_token_is_never_shown_or_pickled():
    assert "hunter2" not in repr(Token("hunter2", expires_in=1))
    with pytest.raises(TypeError):
        pickle.dumps(Token("hunter2", expires_in=1))


async def test_a_failed_early_renewal_is_not_tried_again_by_every_call(clock):
    asked = []

    async def get_token():
        asked.append(clock())
        if len(asked) > 1:
            raise OSError
        return Token("one", expires_in=100)

    client = Client(FakeService(lambda request: "ok"), layers=[Auth(get_token)])
    for pause in (0, 90, 0, 0, 2):
        await asyncio.sleep(pause)
        await client.complete(REQUEST)
    assert asked == [0, 90, 92]


async def test_a_failed_refresh_after_a_401_still_counts_as_sent():
    tokens = iter(["Bearer one"])
    service = FakeService(svir.AuthenticationError(status=401))
    with pytest.raises(svir.AuthenticationError, match="get_token failed") as caught:
        await Client(service, layers=[Auth(lambda: next(tokens))]).complete(REQUEST)
    assert caught.value.sent
    assert service.requests[0].headers["authorization"] == "Bearer one"
