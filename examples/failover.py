"""One stack that falls back from Anthropic's API to OpenAI's, in the middle of a tool loop.

With ANTHROPIC_MODEL and OPENAI_MODEL set, each vendor's usual variables give its URL and key.
Otherwise both servers are scripted, and the first one fails after the first turn.
"""

import asyncio
import os

from svir import Client, Request, ToolCallDelta, Tools
from svir.layers import CircuitBreaker, Fallback, Retry, Timeout, standard
from svir.testing import FakeServer


def high_tide(port: str) -> str:
    """Give the time of today's high tide at a port."""
    return "12:10"


def for_openai(request: Request) -> Request:
    """Drop the settings that were written for the other vendor's model."""
    return request.replace(stop=(), extra={})


async def converse(first_url: str | None, first: str, second_url: str | None, second: str) -> None:
    inner = [Retry(1), Timeout(first_token=60, silence=30)]
    async with Client.openai_responses(second_url, layers=inner) as spare:
        layers = standard(
            retries=1,
            first_token=60,
            per_call=[Fallback(spare, model=second, adapt=for_openai)],
            per_attempt=[CircuitBreaker()],
        )
        async with Client.anthropic(first_url, layers=layers) as client:
            tools = Tools(high_tide)
            request = Request(first, tools=tools, max_tokens=2000).user(
                "When is high tide at Brest?"
            )
            for _ in range(5):
                async with client.stream(request) as stream:
                    done = await stream.completion()
                print(f"{stream.response.provider}: {done.text or done.finish}")
                if not done.calls:
                    break
                request = request.assistant(done).tool_results(await tools.run(done.calls))


async def main() -> None:
    if (first := os.getenv("ANTHROPIC_MODEL")) and (second := os.getenv("OPENAI_MODEL")):
        await converse(None, first, None, second)
        return
    print("ANTHROPIC_MODEL and OPENAI_MODEL are not set, so both servers are scripted.")
    call = ToolCallDelta(index=0, id="toolu_1", name="high_tide", arguments='{"port": "Brest"}')
    async with FakeServer([call], 529, 529) as failing, FakeServer("At 12:10.") as spare:
        await converse(failing.url, "scripted-claude", spare.url, "scripted-gpt")


if __name__ == "__main__":
    asyncio.run(main())
