"""A call's route, charges and `error.sent` all come from its one list of attempts."""

import asyncio
import math
import pickle
import re
from contextlib import suppress

import pytest

import svir
from svir import Client, Completion, EventStream, Native, Reasoning, Request, Usage
from svir.layers import (
    Attempt,
    CircuitBreaker,
    Hedge,
    Price,
    Prices,
    RateLimit,
    Retry,
    Router,
    SpendLimit,
    call_with_end,
)
from svir.testing import FakeService
from tests.support import REQUEST, answer, served, turns


def inputs(charges):
    return [each.usage.input for each in charges]


class OwnService:
    """Calls `other`, and answers with what `finish` makes of that."""

    def __init__(self, other, derive, finish):
        self.other, self.derive, self.finish = other, derive, finish

    async def call(self, request):
        return await self.finish(await self.other.call(self.derive(request)))


DERIVED = [lambda request: request.replace(model="other"), Request.detached, lambda _: REQUEST]


@pytest.mark.parametrize("derive", DERIVED)
@pytest.mark.parametrize("is_read", [True, False])
async def test_a_services_own_answer_is_charged_after_a_side_call(derive, is_read):
    async def answer_itself(verdict):
        await verdict.completion()
        return EventStream.of(answer(input=1000))

    service = OwnService(Client(FakeService(answer(input=2))), derive, answer_itself)
    async with Client(service).stream(REQUEST) as stream:
        stream.on_end((outcomes := []).append)
        if is_read:
            await stream.completion()
    assert sorted(inputs(outcomes[0].charges)) == [2, 1000]


@pytest.mark.parametrize(
    "side", [["safe", 5], svir.ServerError(status=500)], ids=["open", "failed"]
)
@pytest.mark.parametrize(
    "own", [["Noon."], ["No", svir.TruncatedStreamError()], svir.TimedOutError(sent=True)]
)
async def test_an_answer_without_usage_is_charged_beside_an_open_or_failed_side_call(
    side, own, clock
):
    class Moderated:
        async def call(self, request):
            checks.append(asyncio.create_task(Client(FakeService(side)).complete(REQUEST)))
            await asyncio.sleep(1)
            return await FakeService(own).call(request)

    checks, outcomes = [], []
    watch = svir.layer(lambda request, inner: call_with_end(inner, request, outcomes.append))
    with suppress(svir.Error):
        await Client(Moderated(), [watch]).complete(Request("m").user("tide " * 800))
    await asyncio.gather(*checks, return_exceptions=True)
    assert max(inputs(outcomes[0].charges)) >= 1000


async def same(events):
    async for event in events:
        yield event


async def as_it_is(stream):
    return stream


async def transformed(stream):
    return stream.transform(same)


async def relayed(stream):
    return await EventStream.start(same(stream))


async def replayed(stream):
    return EventStream.of((await stream.completion()).replace(parts=["Later."]))


async def rebuilt(stream):
    usage = (await stream.completion()).usage
    return EventStream.of(Completion(parts=["Later."], finish="stop", usage=usage))


@pytest.mark.parametrize("derive", DERIVED)
@pytest.mark.parametrize("finish", [as_it_is, transformed, relayed, replayed, rebuilt])
@pytest.mark.parametrize("is_read", [True, False])
async def test_a_service_that_answers_with_another_calls_answer_is_charged_once(
    derive, finish, is_read, clock
):
    other = Client(FakeService(["No", 0.1, "on.", answer()]))
    async with Client(OwnService(other, derive, finish)).stream(REQUEST) as stream:
        stream.on_end((outcomes := []).append)
        if is_read:
            await stream.completion()
    assert len(outcomes[0].charges) == 1


async def test_a_users_retry_layer_does_not_get_a_sent_request_refunded(clock):
    @svir.layer
    async def retry_once(request, inner):
        with suppress(svir.ServerError):
            return await inner.call(request)
        return await inner.call(request)

    vendor = FakeService(lambda request: svir.ServerError())
    layers = [RateLimit(requests=1, max_wait=0), retry_once, CircuitBreaker(1, cooldown=1)]
    client, errors = Client(vendor, layers), []
    for _ in range(3):
        with pytest.raises(svir.RejectedError) as caught:
            await client.complete(REQUEST)
        errors.append((caught.value.reason, caught.value.sent))
        await asyncio.sleep(2)
    assert errors == [("circuit_open", True), ("rate_limit", False), ("rate_limit", False)]
    assert len(vendor.requests) == 1


@pytest.mark.parametrize("service", [lambda vendor: vendor, lambda vendor: Router({"m": vendor})])
@pytest.mark.parametrize("abandons", [True, False])
async def test_a_layer_that_gives_up_on_a_sent_attempt_raises_a_sent_error(
    service, abandons, clock
):
    @svir.layer
    async def give_up(request, inner):
        await (attempt := Attempt(inner, request)).ends_within(1)
        if abandons:
            await attempt.abandon()
        raise svir.RejectedError("Too slow.")

    with pytest.raises(svir.RejectedError) as caught:
        await Client(service(FakeService([math.inf])), [give_up]).complete(REQUEST)
    assert caught.value.sent


async def test_a_layer_inside_a_race_is_told_only_of_its_own_attempt(clock):
    calls, sent = [], []

    @svir.layer
    async def watch(request, inner):
        try:
            return await inner.call(request)
        except svir.Error as error:
            sent.append(error.sent)
            raise

    @svir.layer
    async def refuse_the_second(request, inner):
        calls.append(request)
        if len(calls) == 2:
            raise svir.RejectedError("Busy.")
        return await inner.call(request)

    await Client(FakeService([5, "ok"]), [Hedge(1), watch, refuse_the_second]).complete(REQUEST)
    assert sent == [False]


@pytest.mark.parametrize("starts_late", [True, False])
async def test_what_a_background_task_reads_is_charged_after_the_caller_has_left(
    starts_late, clock
):
    tasks, told = [], []

    async def read(inner, request, stream):
        await asyncio.sleep(1 if starts_late else 0)
        await (stream or await inner.call(request)).completion()

    @svir.layer
    async def read_on(request, inner):
        stream = None if starts_late else await inner.call(request)
        tasks.append(asyncio.create_task(read(inner, request, stream)))
        return EventStream.of(answer("Stale."))

    @svir.layer
    async def bill(request, inner):
        return await call_with_end(inner, request, lambda _: None, on_late_charges=told.append)

    vendor = Client(FakeService(["a", 60, "b", answer("ab", output=10_000)]))
    await Client(Router({"m": vendor}), [bill, read_on]).complete(REQUEST)
    assert (clock(), told) == (0, [])
    await asyncio.gather(*tasks)
    assert [[each.usage.output for each in charges] for charges in told] == [[10_000]]


async def test_a_request_that_a_worker_task_sends_is_charged_to_its_own_call():
    jobs, workers, seen = asyncio.Queue(), [], []

    async def work(inner):
        while True:
            request, result = await jobs.get()
            result.set_result(await inner.call(request))

    @svir.layer
    async def through_a_worker(request, inner):
        workers.extend([] if workers else [asyncio.create_task(work(inner))])
        jobs.put_nowait((request, result := asyncio.Future()))
        return await result

    watch = svir.layer(lambda r, inner: call_with_end(inner, r, lambda o: seen.append(o.charges)))
    client = Client(FakeService(answer(input=1), answer(input=2)), [watch, through_a_worker])
    for _ in range(2):
        await client.complete(REQUEST)
    workers[0].cancel()
    assert [*map(inputs, seen)] == [[1], [2]]


async def test_the_completion_has_the_calls_charges_which_are_not_stored_or_compared():
    scripted = answer()
    client = Client(FakeService(svir.TransportError(), scripted), [Retry(backoff=0)])
    done = await client.complete(REQUEST)
    assert [each.estimated for each in done.charges] == [True, False]
    assert (done, done.to_json(), scripted.charges) == (scripted, scripted.to_json(), ())
    assert pickle.loads(pickle.dumps(done)).charges == ()
    replay = svir.layer(lambda request, inner: asyncio.sleep(0, EventStream.of(done)))
    assert (await Client(FakeService(), [replay]).complete(REQUEST)).charges == ()


async def test_each_call_has_an_id_which_its_errors_have_in_both_phases():
    ids, errors = [], []
    watch = svir.layer(lambda r, inner: ids.append(svir.current_route().id) or inner.call(r))
    client = Client(Router({"m": FakeService(svir.ServerError(), ["a", svir.ServerError()])}))
    for model in ("m", "m", "unknown"):
        with pytest.raises(svir.Error) as caught:
            await client.with_layers(watch).complete(Request(model))
        errors.append(pickle.loads(pickle.dumps(caught.value)).call_id)
    assert errors == ids and len(set(ids)) == 3
    assert all(re.fullmatch(r"[\w-]{16,40}", each, re.ASCII) for each in ids)


async def test_a_layer_knows_whether_the_caller_takes_the_answer_whole():
    seen = []
    watch = svir.layer(lambda r, inner: seen.append(svir.current_route().streamed) or inner.call(r))
    client = Client(FakeService(lambda request: "{}"), [watch]).with_layers()
    await (await client.stream(REQUEST)).completion()
    await client.complete(REQUEST)
    await client.parse(REQUEST.replace(response_format="json"), dict)
    await client.embed("m", ["tide"])
    assert seen == [True, False, False, False]


async def test_a_detached_request_is_a_new_call_without_the_key():
    other, ids = FakeService(answer(input=99)), []
    watch = svir.layer(lambda r, inner: ids.append(svir.current_route().id) or inner.call(r))

    @svir.layer
    async def side_call(request, inner):
        assert inputs((await Client(other, [watch]).complete(request.detached())).charges) == [99]
        return await inner.call(request)

    headers = {"authorization": "Bearer key", "x-team": "maps", "traceparent": "00-1-2-01"}
    request = REQUEST.replace(headers=headers, context={"team": "maps"})
    done = await Client(FakeService(answer()), [watch, side_call]).complete(request)
    [got] = other.requests
    assert (got, dict(got.headers), got.context) == (
        REQUEST,
        {"traceparent": "00-1-2-01"},
        {"team": "maps"},
    )
    assert (inputs(done.charges), len(set(ids))) == ([10], 2)


THOUGHT = Reasoning("word" * 100, source="reasoning")


async def charge_after_leaving(steps, request=REQUEST, layers=()):
    """Reads every event of a script that then stalls, waits a minute, and leaves."""
    async with Client(FakeService([*steps, math.inf]), layers).stream(request) as stream:
        stream.on_end((outcomes := []).append)
        with suppress(TimeoutError):
            await asyncio.wait_for(stream.completion(), 100)
    await turns()
    [charge] = outcomes[0].charges
    return charge


@pytest.mark.parametrize(
    ("steps", "max_tokens", "output"),
    [
        ([30, "a"], None, 6001),
        ([30, "a"], 500, 500),
        ([0.9, "a", 0.9, "b"], None, 2),
        (["a", 2, "b", 3, "c"], None, 1003),
        ([5, THOUGHT, 5, THOUGHT], None, 2000),
        ([0.5, THOUGHT], None, 100),
        (["a"], None, 1),
    ],
)
async def test_the_pauses_of_an_answer_that_was_cut_short_are_charged(
    steps, max_tokens, output, clock
):
    charge = await charge_after_leaving(steps, REQUEST.replace(max_tokens=max_tokens))
    assert (charge.usage.output, charge.estimated) == (output, True)


async def test_pauses_cost_nothing_if_the_answer_ends_or_it_is_the_reader_who_pauses(clock):
    done = await Client(FakeService([30, "a"])).complete(REQUEST)
    assert done.charges[0].usage.output == 1
    async with Client(FakeService(["a", "b", math.inf])).stream(REQUEST) as stream:
        stream.on_end((outcomes := []).append)
        for _ in range(2):
            await anext(stream)
            await asyncio.sleep(30)
    assert outcomes[0].charges[0].usage.output == 2


async def test_a_pause_is_charged_over_http(engine):
    async with (
        served([1.2, "a", math.inf], engine=engine) as (_, client),
        client.stream(REQUEST) as stream,
    ):
        stream.on_end((outcomes := []).append)
    assert outcomes[0].charges[0].assumed_output >= 240


async def test_callers_that_leave_before_the_usage_fill_the_limit_but_not_the_rate(clock):
    limit = SpendLimit(1, prices=Prices({"m": Price(0, 15)}))
    layers = [RateLimit(tokens=100, per=3600, max_wait=0), limit]
    for _ in range(10):
        await charge_after_leaving([30, "a"], layers=layers)
    await charge_after_leaving([30, "a"], layers=layers)
    with pytest.raises(svir.RejectedError) as caught:
        await charge_after_leaving([30, "a"], layers=layers)
    assert caught.value.reason == "spend_limit"


@pytest.mark.parametrize(
    ("api", "part"),
    [
        ("messages", {"type": "document", "source": {"type": "url", "url": "https://e.test/a"}}),
        ("responses", {"type": "input_file", "file_url": "https://e.test/a"}),
        ("chat", {"type": "file", "file": {"file_data": "https://e.test/a"}}),
    ],
)
async def test_a_linked_document_counts_only_in_an_answer_that_was_cut_short(api, part, clock):
    request = REQUEST.user(Native(api, part))
    estimate = request.estimate_tokens()
    assert (await charge_after_leaving(["a"], request)).usage.input == estimate + 100_000
    done = await Client(FakeService("a")).complete(request)
    assert (done.charges[0].usage, estimate < 100) == (Usage(input=estimate, output=1), True)
