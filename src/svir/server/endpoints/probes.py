"""What a load balancer asks. Neither needs a key."""

from svir.server.exchange import Exchange


async def health(exchange: Exchange) -> None:
    await exchange.reply.json(200, {"status": "ok"})


async def ready(exchange: Exchange) -> None:
    hook, is_ready = exchange.setup.ready, False
    try:
        is_ready = hook is None or bool(await hook())
    except Exception as error:
        assert hook is not None
        hook.log_failure(error)
    await exchange.reply.json(
        200 if is_ready else 503, {"status": "ok" if is_ready else "not ready"}
    )
