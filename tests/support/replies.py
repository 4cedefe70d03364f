"""A reply of each wire API with all that a turn can hold: signed reasoning, text and a call."""

from tests.support import delta, sse


def block(index, start, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    for each in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": each}
    yield {"type": "content_block_stop", "index": index}


def message(*events, stop="end_turn", usage=None):
    opening = {"id": "msg_1", "model": "m", "usage": {"input_tokens": 9, "output_tokens": 1}}
    return sse(
        {"type": "message_start", "message": opening},
        *events,
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    )


def item(index, body, *events):
    bare = {key: body[key] for key in ("type", "id", "call_id", "name") if key in body}
    yield {"type": "response.output_item.added", "output_index": index, "item": bare}
    for name, piece in events:
        yield {"type": f"response.{name}.delta", "output_index": index, "delta": piece}
    yield {"type": "response.output_item.done", "output_index": index, "item": body}


def response(*events, end="completed", **fields):
    return sse(*events, {"type": f"response.{end}", "response": {"id": "resp_1", **fields}})


DETAILS = [
    {"type": "reasoning.text", "text": "h", "index": 0},
    {"type": "reasoning.text", "text": "m", "signature": "SIGNED-chat", "index": 0},
    {"type": "reasoning.encrypted", "data": "SIGNED-chat-2", "index": 1},
]
SIGNATURE = {"google": {"thought_signature": "SIGNED-chat-3"}}
CHAT_CALL = {"index": 0, "id": "functions.tide:0", "function": {"name": "tide", "arguments": ""}}
THOUGHT = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "hm"}],
    "encrypted_content": "SIGNED-responses",
}
SAID = {
    "type": "message",
    "id": "msg_1",
    "phase": "commentary",
    "content": [{"type": "output_text", "text": "Marée 🌊"}],
}
CALLED = {
    "type": "function_call",
    "id": "fc_1",
    "call_id": "call_1",
    "name": "tide",
    "arguments": '{"port":"Brest"}',
}

TOOL_TURNS = {
    "chat": sse(
        *(delta(reasoning=each.get("text"), reasoning_details=[each]) for each in DETAILS),
        delta(content="Marée 🌊"),
        delta(tool_calls=[CHAT_CALL | {"extra_content": SIGNATURE}]),
        delta(
            "tool_calls", tool_calls=[{"index": 0, "function": {"arguments": '{"port":"Brest"}'}}]
        ),
        {"usage": {"prompt_tokens": 9, "completion_tokens": 1}},
        "[DONE]",
    ),
    "messages": message(
        *block(0, {"type": "thinking"}, {"thinking": "hm"}, {"signature": "SIGNED-messages"}),
        *block(1, {"type": "redacted_thinking", "data": "SIGNED-messages-2"}),
        *block(2, {"type": "text"}, {"text": "Marée 🌊"}),
        *block(
            3,
            {"type": "tool_use", "id": "toolu_1", "name": "tide", "input": {}},
            {"partial_json": '{"port":'},
            {"partial_json": '"Brest"}'},
        ),
        stop="tool_use",
    ),
    "responses": response(
        *item(0, THOUGHT, ("reasoning_summary_text", "hm")),
        *item(1, SAID, ("output_text", "Marée 🌊")),
        *item(2, CALLED, ("function_call_arguments", CALLED["arguments"])),
        output=[THOUGHT, SAID, CALLED],
        usage={"input_tokens": 9, "output_tokens": 1},
    ),
}

PAGE = {"url": "https://example.com/tides", "title": "Tides for ann@example.com"}
CITED = {
    "chat": {"type": "url_citation", "url_citation": PAGE | {"content": "At noon."}},
    "messages": {"type": "web_search_result_location", "cited_text": "At noon.", **PAGE},
    "responses": {"type": "url_citation", "start_index": 0, "end_index": 4, **PAGE},
}
SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [PAGE]}
WEB_SEARCH = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": {"type": "search", "query": "ann@example.com"},
}
LOGPROBS = [{"token": "ann@example.com", "logprob": -0.5, "bytes": [], "top_logprobs": []}]
_TEXT = {"type": "output_text", "text": "Noon, ann@example.com", "logprobs": LOGPROBS}
_CITING = SAID | {"phase": None, "content": [_TEXT | {"annotations": [CITED["responses"]]}]}

# A reply of each API with a server's search, a citation, and members that svir has no field for.
SEARCHES = {
    "chat": sse(
        {"system_fingerprint": "fp_1", **delta(content="Noon, ", annotations=[CITED["chat"]])},
        {"choices": [{"delta": {"content": "ann@example.com"}, "logprobs": {"content": LOGPROBS}}]},
        {"citations": ["mailto:ann@example.com"], **delta("stop")},
        {"usage": {"prompt_tokens": 9, "completion_tokens": 1, "cost": 0.25}},
        "[DONE]",
    ),
    "messages": message(
        *block(0, SEARCH, {"partial_json": '{"query": "ann@'}, {"partial_json": 'example.com"}'}),
        *block(1, FOUND),
        *block(2, {"type": "text"}, {"citation": CITED["messages"]}, {"text": "Noon"}),
        *block(3, {"type": "text"}, {"text": ", ann@example.com"}),
        usage={"output_tokens": 1, "server_tool_use": {"web_search_requests": 1}, "cost": 0.25},
    ),
    "responses": response(
        *item(0, WEB_SEARCH),
        *item(1, _CITING, ("output_text", "Noon, ann@example.com")),
        output=[WEB_SEARCH, _CITING],
        instructions="Be brief.",
        service_tier="flex",
        usage={"input_tokens": 9, "output_tokens": 1, "cost": 0.25},
    ),
}
