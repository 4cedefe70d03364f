import sys

import pytest
from mcp import Client, ClientSession, StdioServerParameters, stdio_client, types
from mcp.server.lowlevel import Server

from svir import ConfigError, ToolCall, Tools
from tests.support import ROOT, dropped

HARBOUR = StdioServerParameters(command=sys.executable, args=[f"{ROOT}/examples/harbour_mcp.py"])


def call(name, arguments="{}"):
    return ToolCall(id=name, name=name, arguments=arguments)


def wind() -> str:
    return "calm"


async def test_a_real_servers_tools_run_beside_our_own():
    async with stdio_client(HARBOUR, sys.__stderr__) as pipes, ClientSession(*pipes) as session:
        await session.initialize()
        tools = await Tools.from_mcp(session) + Tools(wind)
        calls = [
            call("high_tide", '{"port": "Brest", "days_ahead": null}'),
            call("webcam_look", '{"port": "Brest"}'),
            call("wind"),
            call("high_tide"),
            call("high_tide", "{"),
        ]
        tide, picture, own, *mistakes = await tools.run(calls)
    assert [tool.name for tool in tools] == ["high_tide", "webcam_look", "wind"]
    assert tools[0].description.startswith("Give") and tools[0].schema["required"] == ["port"]
    assert (tide.content, own.content) == ("12:10 at Brest", "calm")
    assert picture.attachments[0].data.startswith(b"GIF89a")
    assert [each.is_error for each in mistakes] == [True, True]


class Paged:
    async def list_tools(self, *, params=None):
        tool = types.Tool(name=params.cursor if params else "a", input_schema={"type": "object"})
        return types.ListToolsResult(tools=[tool], next_cursor=None if params else "b")

    async def call_tool(self, name, arguments):
        pdf = {"uri": "file:///a.pdf", "mimeType": "application/pdf", "blob": "JVBERi0="}
        content = [
            {"type": "resource", "resource": {"uri": "file:///a.txt", "text": "Noon."}},
            {"type": "resource", "resource": pdf},
            {"type": "audio", "data": "UklG", "mimeType": "audio/wav"},
        ]
        structured = {"content": [], "structuredContent": {"height": 7}}
        return types.CallToolResult.model_validate(
            {"content": content} if name == "a" else structured
        )


async def test_every_page_and_every_kind_of_content_is_read():
    with dropped() as notes:
        first, second = await (await Tools.from_mcp(Paged())).run([call("a"), call("b")])
    assert first.content.startswith("Noon.") and "audio/wav" in first.content
    assert (first.attachments[0].name, notes) == ("a.pdf", ["audio/wav"])
    assert second.content == '{"height":7}'


def test_two_tools_of_one_name_do_not_add():
    with pytest.raises(ConfigError, match="named wind"):
        Tools(wind) + Tools(wind)


async def test_a_high_level_client_lists_every_page_and_runs_its_tools():
    async def list_tools(context, params):
        page = int(params.cursor) if params and params.cursor else 0
        tool = types.Tool(name=f"tool_{page}", input_schema={"type": "object"})
        return types.ListToolsResult(tools=[tool], next_cursor=str(page + 1) if page < 2 else None)

    async def call_tool(context, params):
        return types.CallToolResult(content=[types.TextContent(type="text", text=params.name)])

    async with Client(Server("paged", on_list_tools=list_tools, on_call_tool=call_tool)) as client:
        tools = await Tools.from_mcp(client)
        [result] = await tools.run([call("tool_2")])
    assert [tool.name for tool in tools] == ["tool_0", "tool_1", "tool_2"]
    assert result.content == "tool_2"
