"""A coding agent's request, late in its loop: many tools, and a long history of calls."""

from svir import Message, Request, Tool, ToolCall

_LINES = '    if tide.height > limit:\n        warn(f"{port}: {tide}")\n'


def agent_turn(kilobytes: int = 230) -> Request:
    argument = {"type": "string", "description": "What to look for, and where. " * 4}
    schema = {"type": "object", "properties": dict.fromkeys("abcde", argument), "required": ["a"]}
    tools = [Tool(f"tool_{n}", description="Use it well. " * 60, schema=schema) for n in range(20)]
    request = Request("m", system="Be careful. " * 1200, tools=tools, max_tokens=4000).user(
        "Fix it."
    )
    for number in range(round((kilobytes - 47) / 3.05)):
        call = ToolCall(id=f"call_{number}", name="tool_1", arguments='{"a": "src/tides.py"}')
        request = request.message(Message(role="assistant", parts=["Let me look. " * 8, call]))
        request = request.message(Message.tool_result(call.id, _LINES * 42))
    return request
