"""A model server whose answers a test can stop in the middle, for as long as it needs."""

import asyncio
from contextlib import AsyncExitStack
from decimal import Decimal

from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from tests.support import chat, delta, sse
from tests.support.gateway import serving


class HeldUpstream(AsyncExitStack):
    """Answers "At noon.", or with a 500 to the prompt "Fail". Use it in `async with`.

    Attributes:
        COST: What the example company charges for an answer.
        requests: How many it has had.
        held: How many answers are waiting for `release`, after their first word.
    """

    COST = Decimal("0.00065")

    async def __aenter__(self):
        self.requests, self.held, self._may_finish = 0, 0, asyncio.Event()
        app = Starlette(routes=[Route("/v1/chat/completions", self._reply, methods=["POST"])])
        self.url = await self.enter_async_context(serving(app))
        self.callback(self.release)
        self.release()
        return self

    def hold(self):
        self._may_finish.clear()

    def release(self):
        self._may_finish.set()

    async def _reply(self, request):
        self.requests += 1
        if (await request.json())["messages"][-1]["content"] == "Fail":
            error = {"error": {"message": "Out of memory."}}
            return JSONResponse(error, 500, {"x-request-id": "upstream-7"})
        return StreamingResponse(self._answer(), media_type="text/event-stream")

    async def _answer(self):
        yield sse(delta(content="At"))
        self.held += 1
        try:
            await self._may_finish.wait()
        finally:
            self.held -= 1
        usage = {"prompt_tokens": 1000, "completion_tokens": 100}
        yield chat(delta(content=" noon.") | {"usage": usage})
