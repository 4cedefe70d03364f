"""Long conversations, in which no two turns are equal."""

from svir import Message, Request, ToolCall, ToolResult


def words(tokens, label=""):
    return f"<{label}>".ljust(4 * tokens, "~")


def chat_of(questions, tokens=100):
    messages = [Message.user(words(tokens, "q0"))]
    for n in range(1, questions):
        messages += Message.assistant(words(tokens, f"a{n}")), Message.user(words(tokens, f"q{n}"))
    return Request("m", messages=messages)


def tool_loop(calls, tokens=100):
    messages = [Message.user("Find the tide.")]
    for n in range(calls):
        call = ToolCall(id=f"c{n % 3}", name="look", arguments=f'{{"page": {n}}}')
        result = Message.tool_result(call.id, words(tokens, f"r{n}"))
        messages += Message(role="assistant", parts=[call]), result
    return Request("m", messages=messages)


def assert_calls_have_results(request):
    waiting = []
    for part in (part for message in request.messages for part in message.parts):
        if isinstance(part, ToolCall):
            waiting.append(part.id)
        elif isinstance(part, ToolResult):
            assert part.call_id in waiting
            waiting.remove(part.call_id)
    assert waiting == []
