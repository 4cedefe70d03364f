"""A FastAPI service that relays answers as server-sent events, with limits for each tenant.

    uvicorn examples.fastapi_relay:app  # with SVIR_URL and SVIR_MODEL set
    curl -N localhost:8000/ask -H 'x-tenant: acme' --json '{"prompt": "Why two tides?"}'

The tenant is taken from a header here. Take it from your own authentication.
"""

import asyncio
import json
import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import fastapi
from fastapi.responses import JSONResponse, StreamingResponse

import svir
from svir import Client, Completed, EventStream, Request, Text
from svir.layers import ConcurrencyLimit, RateLimit, standard

STATUSES = {"rejected": 429, "context_overflow": 413, "content_filter": 400, "timeout": 504}

watchers: set[asyncio.Task[None]] = set()


def tenant_of(request: Request) -> str:
    return request.context["tenant"]


@asynccontextmanager
async def lifespan(app: fastapi.FastAPI) -> AsyncIterator[dict[str, Client]]:
    limits = [
        RateLimit(requests=10, tokens=20_000, per=60, key=tenant_of, max_wait=1),
        ConcurrencyLimit(4, queue=8, key=tenant_of),
    ]
    url, key = os.environ["SVIR_URL"], os.getenv("SVIR_API_KEY")
    async with Client.openai(url, api_key=key, layers=standard(per_call=limits)) as client:
        yield {"client": client}


app = fastapi.FastAPI(lifespan=lifespan)


@app.post("/ask")
async def ask(
    http: fastapi.Request,
    prompt: Annotated[str, fastapi.Body(embed=True)],
    x_tenant: Annotated[str, fastapi.Header()],
) -> fastapi.Response:
    request = Request(os.environ["SVIR_MODEL"], max_tokens=500, context={"tenant": x_tenant})
    call = asyncio.create_task(http.state.client.stream(request.user(prompt)))
    watcher = asyncio.create_task(stop_when_the_browser_leaves(http, call))
    watchers.add(watcher)
    watcher.add_done_callback(watchers.discard)
    await asyncio.wait([call])
    if call.cancelled():
        return fastapi.Response(status_code=499)
    # If the call failed before its first event, this raises, and `refuse` sets the status.
    return StreamingResponse(relay(call.result()), media_type="text/event-stream")


async def stop_when_the_browser_leaves(
    http: fastapi.Request, call: asyncio.Task[EventStream]
) -> None:
    """End the call on a disconnect, which FastAPI itself may notice only at its next write."""
    while (await http.receive())["type"] != "http.disconnect":
        pass
    if not call.cancel() and not call.cancelled() and call.exception() is None:
        await call.result().aclose()


async def relay(stream: EventStream) -> AsyncIterator[str]:
    async with stream:
        try:
            async for event in stream:
                match event:
                    case Text(piece):
                        yield sse("text", piece)
                    case Completed(done):
                        yield sse("done", done.finish)
        except svir.Error as error:
            yield sse("error", error.kind)


def sse(name: str, data: str) -> str:
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"


@app.exception_handler(svir.Error)
async def refuse(http: fastapi.Request, error: svir.Error) -> fastapi.Response:
    headers = {"retry-after": str(math.ceil(error.retry_after))} if error.retry_after else None
    return JSONResponse({"error": error.kind}, STATUSES.get(error.kind, 502), headers)
