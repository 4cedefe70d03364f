"""Puts the gateway together, runs its background jobs, and closes everything at shutdown."""

import asyncio
import gc
import random
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from typing import Any

import httpx
import structlog

from svir.layers import RedisStore, SqliteStore
from svir.server import Gateway

from . import audit, policy, telemetry
from .budgets import Budgets, spending_store
from .callers import Callers
from .replicas import Replicas
from .settings import WatchedFile, folder, listed, required, setting

RELOAD_SECONDS, ALERT_SECONDS, ISSUER_SECONDS = 1, 30, 300

AsgiApp = Callable[[Any, Any, Any], Awaitable[None]]

log = structlog.get_logger()


@asynccontextmanager
async def open_gateway() -> AsyncIterator[AsgiApp]:
    (folder() / "audit").mkdir(exist_ok=True)
    async with AsyncExitStack() as resources:
        keep = resources.enter_async_context  # What is opened last is closed first.

        http = await keep(httpx.AsyncClient(timeout=5))
        budgets = Budgets(await keep(spending_store()))
        history = await keep(history_store())
        replicas = Replicas(policy.connect_to_replica, longest_call=policy.LONGEST_CALL)
        await keep(aclosing(replicas))
        claude = await keep(policy.connect_to_claude()) if setting("ANTHROPIC_API_KEY") else None
        stack = await keep(policy.make_stack(budgets, replicas.balance, claude))

        issuer = None
        if url := setting("OIDC_ISSUER"):
            from .oidc import Issuer

            issuer = Issuer(
                url, required("OIDC_AUDIENCE"), setting("OIDC_TEAM_CLAIM", "team"), http
            )
            await keep(every(ISSUER_SECONDS, "issuer", issuer.refresh))
        callers = Callers(budgets.teams, issuer)

        for file in (callers.keys, budgets.teams, replicas.file):
            await keep(every(RELOAD_SECONDS, file.path.name, partial(reload, file)))
        await keep(every(ALERT_SECONDS, "alerts", partial(budgets.send_alerts, http)))

        gateway = Gateway(
            stack,
            authenticate=callers.authenticate,
            may_use=callers.may_use,
            history=history,
            # This ignores Valkey, whose outage would take every machine out of service at once.
            ready=lambda: not (folder() / "drain").exists(),
        )
        yield with_cors(gateway, listed("CORS_ORIGINS"))


def history_store() -> RedisStore | SqliteStore:
    if url := setting("HISTORY_URL") or setting("VALKEY_URL"):
        return RedisStore(url, prefix="company-history")
    return SqliteStore(folder() / "history.db")


def with_cors(gateway: AsgiApp, origins: list[str]) -> AsgiApp:
    """Let pages from these origins call, and read the call's id and the limits in a reply."""
    if not origins:
        return gateway
    from starlette.middleware.cors import CORSMiddleware

    return CORSMiddleware(
        gateway,
        allow_origins=[each.lower().rstrip("/") for each in origins],  # As a browser sends them.
        allow_methods=["GET", "POST"],
        allow_headers=["*"],  # Each SDK adds its own.
        expose_headers=["*"],
    )


async def reload(file: WatchedFile) -> None:
    if changes := await file.reload():
        audit.record("file loaded", **changes)


@asynccontextmanager
async def every(seconds: float, name: str, job: Callable[[], Awaitable[None]]) -> AsyncIterator:
    """Run a job at least this often while the block is open, even after it has failed."""

    async def repeat() -> None:
        while True:
            await asyncio.sleep(seconds * random.uniform(0.5, 1))  # Keeps workers out of step.
            try:
                await job()
            except Exception as error:
                log.error("job failed", job=name, cause=f"{type(error).__name__}: {error}")

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


class Worker:
    """The ASGI app of one process. It opens the gateway when the server starts."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "lifespan":
            return await self._gateway(scope, receive, send)
        phase = (await receive())["type"]
        try:
            telemetry.log_as_json()
            if ports := listed("METRICS_PORTS"):
                telemetry.serve_metrics(setting("METRICS_HOST", "127.0.0.1"), ports)
            async with open_gateway() as self._gateway:
                # What start-up made lives for ever, and a call leaves few cycles. So keep the
                # collector from walking the first, and let it run less often among open streams.
                gc.collect()
                gc.freeze()
                gc.set_threshold(50_000, 20, 20)
                await send({"type": "lifespan.startup.complete"})
                phase = (await receive())["type"]
        except Exception:  # If this were raised, uvicorn would go on serving without a gateway.
            return await send({"type": f"{phase}.failed", "message": traceback.format_exc()})
        return await send({"type": "lifespan.shutdown.complete"})


app = Worker()
