import asyncio
import math
from contextlib import suppress

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import svir
from svir import Client, Request
from svir.layers import Balance, CircuitBreaker, ConcurrencyLimit, Router, Tracing, on_note
from svir.testing import FakeService
from tests.support import REQUEST, served, turns


def values(reader):
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    return {each.name: getattr(each.data.data_points[0], "value", None) for each in scope.metrics}


def gauges(reader):
    names = "streams.open", "calls.waiting", "circuits.open", "members.aside"
    found = values(reader)
    return [found[f"svir.{name}"] for name in names]


async def test_the_gauges_cover_every_stack_and_count_a_shared_layer_once(clock):
    provider = MeterProvider([reader := InMemoryMetricReader()])
    slow = Client(FakeService(lambda request: ["a", math.inf]), [ConcurrencyLimit(2)])
    down = Balance([Client(FakeService(svir.ServerError()), [CircuitBreaker(1)])])
    routes = Router({"a": slow, "b": slow.with_settings(seed=1), "c": down, "d": down})
    clients = [Client(routes, [Tracing(meter_provider=provider)]) for _ in range(2)]
    other = Client(FakeService(["a", math.inf]), [Tracing(meter_provider=MeterProvider())])
    assert gauges(reader) == [0, 0, 0, 0]

    work = [clients[n % 2].complete(Request(model)) for n, model in enumerate("abbaac")]
    calls = [*map(asyncio.create_task, [*work, other.complete(REQUEST)])]
    await turns(50)
    assert gauges(reader) == [2, 3, 1, 1]
    for call in calls:
        call.cancel()
    await asyncio.gather(*calls, return_exceptions=True)
    assert gauges(reader)[:2] == [0, 0]


async def test_vectors_have_no_time_to_a_first_chunk():
    provider = MeterProvider([reader := InMemoryMetricReader()])
    await Client(FakeService(), [Tracing(meter_provider=provider)]).embed("m", ["tide"])
    assert [name for name in values(reader) if "chunk" in name] == []


async def test_a_circuits_notes_name_its_endpoint():
    notes = []
    async with served(500, "ok", layers=[CircuitBreaker(1, cooldown=0)]) as (server, client):
        with on_note(lambda event, fields: notes.append((fields["state"], fields["endpoint"]))):
            for _ in range(2):
                with suppress(svir.ServerError):
                    await client.complete(REQUEST)
    endpoint = f"{server.url}/v1/chat/completions"
    assert notes == [(state, endpoint) for state in ("open", "half_open", "closed")]
