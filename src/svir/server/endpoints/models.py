"""The models that a caller may use."""

from svir import Model, UnsupportedError
from svir.core.wire.serve.lists import list_of_models, one_model
from svir.server.exchange import Exchange
from svir.server.refusals import unknown_model


async def list_models(exchange: Exchange) -> None:
    await exchange.reply.json(200, list_of_models(await usable_models(exchange)))


async def show_model(exchange: Exchange) -> None:
    model = await usable_model(exchange, exchange.parameters["model"])
    await exchange.reply.json(200, one_model(model))


async def usable_models(exchange: Exchange) -> list[Model]:
    return [each for each in await _listed(exchange) if await exchange.may_use(each.id)]


async def usable_model(exchange: Exchange, id: str) -> Model:
    await exchange.check_model(id)
    for model in await _listed(exchange):
        if model.id == id.strip():
            return model
    raise unknown_model(id.strip())


async def _listed(exchange: Exchange) -> list[Model]:
    try:
        return await exchange.setup.client.models()
    except UnsupportedError:
        return []
