"""A user's program. It is never run: it must check under `mypy --strict`, with no unused ignore."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TypedDict, assert_type

import svir
from svir import (
    Client,
    Completed,
    Completion,
    EventStream,
    FinishReason,
    Layer,
    Outcome,
    Progress,
    Reasoning,
    Request,
    Service,
    Text,
    ToolCallDelta,
    Tools,
)
from svir.layers import Auth, Balance, Fallback, RateLimit, RedisStore, Token, standard
from svir.testing import FakeServer, FakeService, Reply, check_layer


@dataclass
class Tide:
    port: str


class Port(TypedDict):
    name: str


@svir.layer
async def shout(request: Request, inner: Service) -> EventStream:
    async def upper(pieces: AsyncIterator[str]) -> AsyncIterator[str]:
        async for piece in pieces:
            yield piece.upper()

    async def ended(outcome: Outcome) -> None:
        assert_type(outcome.completion, Completion | None)

    stream = await inner.call(request.with_headers({"x-team": "maps"}))
    stream.on_end(ended)
    return stream.map_text(upper)


class Nothing:
    def wrap(self, inner: Service) -> Service:
        return inner


async def get_token() -> Token:
    return Token("secret", expires_in=60)


def high_tide(port: str) -> str:
    return "noon"


async def main() -> None:
    spare = Client(Balance([Client.anthropic(api_key="key"), FakeService("Noon.")]))
    limit = RateLimit(tokens=100, key=lambda r: r.context["tenant"], store=RedisStore("redis://"))
    layers: list[Layer] = [shout, Nothing(), limit, Fallback(spare), Auth(get_token)]
    request = Request("m", tools=Tools(high_tide), response_format=Tide).user("When?")

    async with Client.openai(layers=standard(per_call=layers)) as client:
        async with client.stream(request) as stream:
            async for event in stream:
                match event:
                    case Text(piece) | Reasoning(piece) | Progress(piece):
                        assert_type(piece, str)
                    case ToolCallDelta(index=index):
                        assert_type(index, int)
                    case Completed(done):
                        assert_type(done.parse(Tide), Tide)
                        assert_type(done.parse(list[Port]), list[Port])
                        assert_type(done.calls[0].parse(Port), Port)
        assert_type(await client.stream(request), EventStream)
        assert_type(client.blocking().complete(request), Completion)
        assert_type(await client.parse(request, Tide), Tide)
        assert_type(client.blocking().run(client.complete(request)), Completion)
        client.with_settings(seed=None, stop=["END"]).blocking().with_settings(model="other")
        client.with_settings(max_token=5)  # type: ignore[call-arg]
        request.replace(max_token=5)  # type: ignore[call-arg]
        request.replace(max_tokens="5")  # type: ignore[arg-type]
        await client.complete("When?")  # type: ignore[arg-type]

    assert_type(Request.from_json(request.to_json()), Request)
    scripted = Completion(parts=["Noon."], finish="stop")
    assert_type(scripted.finish, FinishReason)
    async with FakeServer(503, ["No", 0.1, "on."], Reply(scripted, headers={"a": "b"})):
        await check_layer(Nothing)
    Client(spare, layers=[high_tide])  # type: ignore[list-item]
