import pytest

from svir import Client, ConfigError, RejectedError, Request
from svir.layers import ConcurrencyLimit, Router, standard
from svir.testing import FakeService


def router(*routes):
    return Router({name: FakeService(lambda request, name=name: name) for name in routes})


@pytest.mark.parametrize(
    ("model", "route"),
    [("gpt-5", "gpt-5"), ("gpt-5-mini", "gpt-5*"), ("gpt-4o", "gpt-*"), ("qwen3", "*")],
)
async def test_an_exact_name_wins_and_then_the_longest_prefix(model, route):
    client = Client(router("*", "gpt-*", "gpt-5*", "gpt-5"))
    assert (await client.complete(Request(model))).text == route


async def test_an_unknown_model_is_rejected_by_name():
    with pytest.raises(RejectedError, match="'Smart'") as caught:
        await Client(router("smart", "claude-*"), standard()).complete(Request("Smart"))
    assert (caught.value.reason, caught.value.sent) == ("no_route", False)


async def test_the_client_lists_the_exact_names():
    client = Client(router("smart", "claude-*", "fast"), standard()).with_layers()
    assert [model.id for model in await client.models()] == ["smart", "fast"]


async def test_an_alias_is_a_client_with_its_model_set():
    vendor = FakeService("ok")
    aliases = Router({"smart": Client(vendor).with_settings(model="gpt-5")})
    await Client(aliases).complete(Request("smart"))
    assert vendor.requests[0].model == "gpt-5"


async def test_an_update_replaces_the_routes_and_lets_open_streams_finish(clock):
    routes = Router({"smart": FakeService(["Old", 5, " answer"]), "fast": FakeService()})
    client = Client(routes)
    stream = await client.stream(Request("smart"))
    routes.update({"smart": FakeService("New answer")})
    assert (await client.complete(Request("smart"))).text == "New answer"
    assert (await stream.completion()).text == "Old answer"
    assert [model.id for model in await client.models()] == ["smart"]
    with pytest.raises(RejectedError):
        await client.complete(Request("fast"))


@pytest.mark.parametrize("bad", [{}, [], {"smart": FakeService(), "a*b": FakeService()}, {"a": 1}])
async def test_a_bad_update_changes_nothing(bad):
    routes = router("smart")
    with pytest.raises(ConfigError):
        routes.update(bad)
    assert (await Client(routes).complete(Request("smart"))).text == "smart"


def test_a_snapshot_has_each_routes_stack_by_name():
    limited = Client(FakeService(), [ConcurrencyLimit(2)])
    [state] = Client(Router({"smart": limited, "gpt-*": FakeService()})).snapshot()
    assert state["routes"] == {"smart": limited.snapshot(), "gpt-*": [{"layer": "FakeService"}]}
