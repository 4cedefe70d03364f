"""An agent with MCP tools, web search and a cached prompt, which resumes after a kill.

Usage: python examples/agent.py CONVERSATION.json

The file keeps the whole conversation, and FitContext sends as much of it as fits the window.

It needs the `mcp` package. With ANTHROPIC_MODEL set, Anthropic's usual variables give the URL and
the key. Otherwise the model is scripted.
"""

import asyncio
import os
import sys
from pathlib import Path

from mcp import ClientSession, StdioServerParameters, stdio_client

from svir import Client, Completion, Native, Request, Tool, ToolCall, Tools
from svir.layers import FitContext, standard
from svir.testing import FakeService

HARBOUR = StdioServerParameters(
    command=sys.executable, args=[str(Path(__file__).with_name("harbour_mcp.py"))]
)
SEARCH = Tool.native("messages", {"type": "web_search_20250305", "name": "web_search"})
MAX_TURNS = 20
WINDOW = 150_000  # Below the model's own, since this is an estimate and the answer needs room too.


def load(path: Path, model: str) -> Request:
    if path.exists():
        return Request.from_json(path.read_bytes())
    request = Request(model, system="You help sailors.", max_tokens=4000, cache=True)
    return request.user("Can I sail from Brest today?")


def save(path: Path, request: Request) -> None:
    """Write a draft and rename it, so that a kill leaves the last version whole."""
    draft = path.with_suffix(".part")
    draft.write_text(request.to_json(), encoding="utf-8")
    draft.replace(path)


async def converse(client: Client, tools: Tools, path: Path, model: str) -> None:
    request = load(path, model).replace(tools=[*tools, SEARCH])
    for _ in range(MAX_TURNS):
        # Each step is chosen from the stored conversation alone, so a restart takes the same one.
        # A kill while a tool runs makes it run again, so tools should be safe to repeat.
        if calls := [part for part in request.messages[-1].parts if isinstance(part, ToolCall)]:
            print("Running", *(call.name for call in calls))
            request = request.tool_results(await tools.run(calls))
        else:
            done = await client.complete(request)
            request = request.assistant(done)
            if not done.calls and not done.paused:
                print(done.text)
                return path.unlink(missing_ok=True)  # noqa: ASYNC240
            print("The server paused its search." if done.paused else "The model wants tools.")
        save(path, request)
    raise SystemExit(f"No answer after {MAX_TURNS} turns.")


def scripted(request: Request) -> list:
    search = {
        "type": "server_tool_use",
        "id": "s1",
        "name": "web_search",
        "input": {"query": "wind"},
    }
    calls = [
        ToolCall(id=name, name=name, arguments='{"port": "Brest"}')
        for name in ("high_tide", "webcam_look")
    ]
    if len(request.messages) == 1:
        return [Completion(parts=[Native("messages", search)], finish="other", paused=True)]
    if len(request.messages) == 2:
        return [1, Completion(parts=calls, finish="tool_calls")]
    tide, picture = request.messages[-1].parts
    return [f"Yes: high tide is at {tide.content}, and I saw {len(picture.attachments)} picture."]


async def main(path: Path) -> None:
    model = os.getenv("ANTHROPIC_MODEL")
    layers = standard(per_call=[FitContext(WINDOW)])
    client = Client.anthropic(layers=layers) if model else Client(FakeService(scripted))
    async with client, stdio_client(HARBOUR) as pipes, ClientSession(*pipes) as session:
        await session.initialize()
        await converse(client, await Tools.from_mcp(session), path, model or "scripted")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1] if sys.argv[1:] else "conversation.json")))
