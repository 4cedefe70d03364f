"""The layers and other working objects that release 7147e8b could pickle.

A pickle holds a function by its name, so the functions here keep their names and their module.
Every other layer held a lock, a lambda or a weak reference, and did not pickle.
"""

import asyncio

import svir
from svir import Client, Request, layers
from svir.testing import FakeServer, FakeService, Reply


def get_token():
    return "token"


def team_of(request):
    return request.context.get("team")


def labels_of(request):
    return {"team": team_of(request) or "none"}


def is_bad_request(error):
    return isinstance(error, svir.BadRequestError)


async def be_brief(request, inner):
    return await inner.call(request.replace(system="Be brief."))


async def left_by_a_call():
    """The route and the outcome of a call that failed once, with whatever svir keeps in them."""
    left = {}

    @svir.layer
    async def watch(request, inner):
        left["a call's Route"] = svir.current_route()
        return await layers.call_with_end(
            inner, request, lambda outcome: left.update({"a call's Outcome": outcome})
        )

    usage = svir.Usage(input=500_000, output=250_000)
    done = svir.Completion(parts=["Noon."], finish="stop", usage=usage, model="m-2025")
    service = FakeService(svir.ServerError(status=503), done)
    await Client(service, [watch, layers.Retry(backoff=0)]).complete(Request("m").user("When?"))
    return left


def made():
    prices = layers.Prices({"m": layers.Price(1, 2)}, default=layers.Price(5, 5))
    return {
        "Auth": layers.Auth(get_token, header="x-token", scheme="Key"),
        "CircuitBreaker": layers.CircuitBreaker(failures=2, cooldown=7),
        "ConcurrencyLimit": layers.ConcurrencyLimit(1, queue=0, key=team_of),
        "Hedge": layers.Hedge(3),
        "Logging": layers.Logging(content=True, labels=labels_of, prices=prices),
        "Retry": layers.Retry(1, backoff=4, when=is_bad_request),
        "SpendLimit": layers.SpendLimit(1, per="day", key=team_of, prices=prices),
        "Timeout": layers.Timeout(first_token=2, silence=3, total=5),
        "Tracing": layers.Tracing(content=True, labels=labels_of, prices=prices),
        "layer": svir.layer(be_brief),
        "Prices": prices,
        "Tools": svir.Tools(),  # With a function in it, it did not pickle.
        "FakeService": FakeService("Noon."),
        "FakeServer": FakeServer(Reply("Noon.", headers={"x-tide": "high"})),
        **asyncio.run(left_by_a_call()),
    }
