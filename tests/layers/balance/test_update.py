import asyncio
import json
import math
import random

import pytest

import svir
from svir import Client, ConfigError, Model, Request, ServerError
from svir.layers import Balance, ConcurrencyLimit, Hedge, Retry, Timeout
from svir.testing import FakeServer, FakeService, Reply
from tests.support import REQUEST


def named(names):
    return {name: FakeService(lambda request, name=name: name) for name in names}


def by_model(request):
    return request.model


async def owners(balance, keys=60):
    client = Client(balance)
    return [(await client.complete(Request(str(key)))).text for key in range(keys)]


def moves(before, after):
    return {(old, new) for old, new in zip(before, after, strict=True) if old != new}


def state(balance, field):
    return {member["name"]: member[field] for member in balance.snapshot()["members"]}


async def test_workers_agree_on_named_members_whatever_their_history():
    old_worker = Balance(named("abc"), key=by_model)
    old_worker.update(named("cd"))
    old_worker.update(named("dbc"))
    assert await owners(old_worker) == await owners(Balance(named("bcd"), key=by_model))


@pytest.mark.parametrize("shape", [dict, lambda members: list(members.values())])
async def test_only_the_keys_of_a_removed_member_or_for_an_added_one_move(shape):
    services = named("abcde")

    def pick(names):
        return shape({name: services[name] for name in names})

    balance = Balance(pick("abcd"), key=by_model)
    first = await owners(balance)
    balance.update(pick("dca"))
    second = await owners(balance)
    balance.update(pick("edca"))
    assert {old for old, _ in moves(first, second)} == {"b"}
    assert {new for _, new in moves(second, await owners(balance))} == {"e"}


async def test_in_a_list_a_replacement_takes_exactly_the_keys_of_the_member_that_left():
    a, b, c, d = named("abcd").values()
    balance = Balance([a, b, c], key=by_model)
    before = await owners(balance)
    balance.update([a, c, d])
    assert moves(before, await owners(balance)) == {("b", "d")}


async def test_a_lists_keys_go_where_they_went_in_the_release():
    assert (
        "".join(await owners(Balance(named("abc").values(), key=by_model), 20))
        == "abbacabccbcbaccbccab"
    )


def test_one_service_may_be_listed_twice():
    a, b = named("ab").values()
    balance = Balance([a, a])
    balance.update([b, a, a, a])
    assert list(state(balance, "streams")) == [2, 0, 1, 3]


async def test_a_member_that_stays_keeps_its_health(clock):
    down, up = FakeService(lambda request: ServerError()), FakeService(lambda request: "ok")
    balance = Balance([down])
    with pytest.raises(ServerError):
        await Client(balance).complete(REQUEST)
    balance.update([up, down])
    assert state(balance, "aside") == {1: False, 0: True}
    balance.update({"0": FakeService(), "1": up})
    assert state(balance, "aside") == {"0": True, "1": False}
    balance.update([FakeService(), up])
    assert state(balance, "aside") == {0: False, "1": False}


async def test_a_replaced_services_failure_does_not_count_against_its_successor(clock, telemetry):
    balance = Balance({"gpu": FakeService(["a", 1, ServerError()])})
    stream = await Client(balance, telemetry.layers).stream(REQUEST)
    balance.update({"gpu": FakeService()})
    with pytest.raises(ServerError):
        await stream.completion()
    assert state(balance, "aside") == {"gpu": False} and state(balance, "streams") == {"gpu": 0}
    assert telemetry.notes == []


@pytest.mark.parametrize(
    ("error", "layers"), [(ServerError, [Retry()]), (svir.AuthenticationError, [])]
)
@pytest.mark.parametrize("new_name", ["old", "new"])
async def test_a_calls_next_attempt_uses_the_new_members(error, layers, new_name, clock):
    balance = Balance({"old": FakeService([1, error()])})
    call = asyncio.create_task(Client(balance, layers).complete(REQUEST))
    await asyncio.sleep(0.5)
    balance.update({new_name: FakeService("Noon.")})
    assert (await call).text == "Noon."


async def test_no_stream_is_dropped_while_members_change_under_load(clock):
    chance = random.Random(0)
    services = {name: FakeService(lambda r, name=name: [1, name, 2, name]) for name in "abcdef"}
    balance = Balance(services, key=by_model)
    client, calls = Client(balance), []
    for number in range(300):
        if number % 7 == 0:
            names = chance.sample(list(services), chance.randint(1, 5))
            balance.update({name: services[name] for name in names})
        calls.append((names, asyncio.create_task(client.complete(Request(str(number))))))
        await asyncio.sleep(0.1)
    for names, call in calls:
        assert (await call).text in [name * 2 for name in names]
    assert set(state(balance, "streams").values()) == {0}


@pytest.mark.parametrize(
    "bad",
    [
        [],
        {},
        None,
        "abc",
        [FakeService(), "url"],
        [FakeService],
        {"": FakeService()},
        {None: FakeService()},
    ],
)
async def test_a_bad_update_changes_nothing(bad):
    balance = Balance(named("abc"), key=by_model)
    before = await owners(balance, 10)
    with pytest.raises(ConfigError):
        balance.update(bad)
    assert await owners(balance, 10) == before


def test_a_name_is_trimmed_as_one_read_from_a_file_needs():
    assert list(state(Balance(named(["gpu-1\r\n"])), "aside")) == ["gpu-1"]
    with pytest.raises(ConfigError, match="twice"):
        Balance(named(["gpu-1", "gpu-1\n"]))


async def test_slack_lets_a_member_run_above_the_bound():
    services = [FakeService(lambda request: ["a", math.inf]) for _ in range(4)]
    async with Client(Balance(services, key=by_model, slack=5)) as client:
        streams = [await client.stream(REQUEST) for _ in range(16)]
        assert max(len(each.requests) for each in services) == 1.25 * len(streams) / 4 + 5
    with pytest.raises(ConfigError, match="slack"):
        Balance(services, slack=-1)


class Listing(FakeService):
    def __init__(self, result, seconds=0):
        super().__init__()
        self.result, self.seconds, self.asked = result, seconds, []

    async def models(self, *, headers=None):
        self.asked.append(headers)
        await asyncio.sleep(self.seconds)
        if isinstance(self.result, Exception):
            raise self.result
        return [Model(id=self.result)]


async def test_the_models_are_those_of_the_first_member_that_answers(clock):
    tasks = asyncio.all_tasks()
    members = [Listing(ServerError()), FakeService(), Listing("hangs", 9999), *map(Listing, "ab")]
    assert await Client(Balance(members)).models(headers={"x-team": "maps"}) == [Model(id="a")]
    assert (members[3].asked, members[4].asked) == ([{"x-team": "maps"}], [])
    assert clock() == 2 and asyncio.all_tasks() == tasks


async def test_when_no_member_lists_its_models_a_servers_error_is_raised():
    with pytest.raises(ServerError):
        await Client(Balance([FakeService(), Listing(ServerError())])).models()


async def test_a_snapshot_shows_each_member_and_its_stack():
    member = Client(FakeService(["a", math.inf]), [ConcurrencyLimit(2)])
    async with Client(Balance({"gpu-1": member})) as client, client.stream(REQUEST):
        [balance] = json.loads(json.dumps(client.snapshot()))
        expected = {"name": "gpu-1", "streams": 1, "aside": False, "stack": member.snapshot()}
        assert (balance["layer"], balance["members"]) == ("Balance", [expected])


@pytest.mark.parametrize(
    ("trouble", "make_layers"),
    [
        (503, lambda: [Retry(backoff=0)]),
        (401, list),
        (Reply(math.inf), lambda: [Retry(backoff=0), Timeout(first_token=0.5)]),
        (Reply(math.inf), lambda: [Hedge(0.05)]),
    ],
)
async def test_a_skip_note_has_the_members_name_and_endpoint(trouble, make_layers, telemetry):
    async with (
        FakeServer(lambda request: trouble) as sick,
        FakeServer(lambda request: "Noon.") as well,
        Client.openai(sick.url) as sick_client,
        Client.openai(well.url) as well_client,
    ):
        balance = Balance({"sick": sick_client, "well": well_client})
        client = Client(balance, [*telemetry.layers, *make_layers()])
        while not sick.requests:
            await client.complete(REQUEST)
    skips = {(n["service"], n["endpoint"]) for n in telemetry.notes if n["event"] == "skip"}
    assert ("sick", f"{sick.url}/v1/chat/completions") in skips
