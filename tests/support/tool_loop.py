"""The second request of a tool loop that began with one of `ALL_TOOL_TURNS`."""

import json

from tests.support.gateway import HI
from tests.support.replies import CONVERSE_BLOCKS, GEMINI_PARTS, THOUGHT


def next_turns(api, reply):
    """What an application sends after it has run the reply's calls."""
    if api == "chat":
        said = reply["choices"][0]["message"]
        ids = [each["id"] for each in said["tool_calls"]]
        return [
            *HI,
            said,
            *({"role": "tool", "tool_call_id": id, "content": "Noon."} for id in ids),
        ]
    if api == "messages":
        ids = [each["id"] for each in reply["content"] if each["type"] == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": id, "content": "Noon."} for id in ids]
        said = {"role": "assistant", "content": reply["content"]}
        return [*HI, said, {"role": "user", "content": results}]
    ids = [each["call_id"] for each in reply["output"] if each["type"] == "function_call"]
    results = [{"type": "function_call_output", "call_id": id, "output": "Noon."} for id in ids]
    return [*HI, *reply["output"], *results]


def assert_the_turn_came_back(source, sent):
    """The upstream has its own signed data as it left, and a result for each call."""
    if source == "chat":
        turn = sent["messages"][1]
        details = [
            (d.get("text"), d.get("signature") or d["data"]) for d in turn["reasoning_details"]
        ]
        assert details == [("hm", "SIGNED-chat"), (None, "SIGNED-chat-2")]
        assert "SIGNED-chat-3" in json.dumps(turn["tool_calls"])
    elif source == "messages":
        assert sent["messages"][1]["content"][:2] == [
            {"type": "thinking", "thinking": "hm", "signature": "SIGNED-messages"},
            {"type": "redacted_thinking", "data": "SIGNED-messages-2"},
        ]
    elif source == "responses":
        assert sent["input"][1] == THOUGHT
    elif source == "gemini":
        assert sent["contents"][1]["parts"][-3:] == GEMINI_PARTS  # After any unsigned thought.
    else:
        assert sent["messages"][1]["content"] == CONVERSE_BLOCKS
    assert json.dumps(sent).count("Noon.") == (2 if source == "gemini" else 1)
