"""A reply of each wire API with all that a turn can hold: signed reasoning, text and a call."""

from tests.support import delta, frames, sse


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


def candidate(*parts, finish=None, **members):
    content = {"role": "model", "parts": parts}
    return {"candidates": [{"content": content, "finishReason": finish, **members}]}


def content_block(index, *deltas, start=None):
    if start:
        yield "contentBlockStart", {"contentBlockIndex": index, "start": start}
    for each in deltas:
        yield "contentBlockDelta", {"contentBlockIndex": index, "delta": each, "p": "abc"}
    yield "contentBlockStop", {"contentBlockIndex": index}


def conversed(*events, stop="end_turn", **usage):
    return frames(
        ("messageStart", {"role": "assistant"}),
        *events,
        ("messageStop", {"stopReason": stop}),
        ("metadata", {"usage": {"inputTokens": 9, "outputTokens": 1, **usage}}),
    )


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

# The base64 of "SIGNED" is "U0lHTkVE", and these two APIs' signed data is base64.
GEMINI_PARTS = [
    {"text": "Marée 🌊", "thoughtSignature": "U0lHTkVEMQ=="},
    {"functionCall": {"name": "tide", "args": {"port": "Brest"}}, "thoughtSignature": "U0lHTkVE"},
    {"functionCall": {"name": "tide", "args": {"port": "Cork"}}},
]
CONVERSE_BLOCKS = [
    {"reasoningContent": {"reasoningText": {"text": "hm", "signature": "U0lHTkVEMQ=="}}},
    {"reasoningContent": {"redactedContent": "U0lHTkVE"}},
    {"text": "Marée 🌊"},
    {"toolUse": {"toolUseId": "tooluse_1", "name": "tide", "input": {"port": "Brest"}}},
]
CLOUD_TOOL_TURNS = {
    "gemini": sse(
        candidate({"text": "hm", "thought": True}),
        *map(candidate, GEMINI_PARTS),
        candidate(finish="STOP")
        | {"usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 1}},
    ),
    "converse": conversed(
        *content_block(
            0,
            {"reasoningContent": {"text": "hm"}},
            {"reasoningContent": {"signature": "U0lHTkVEMQ=="}},
        ),
        *content_block(1, CONVERSE_BLOCKS[1]),
        *content_block(2, {"text": "Marée "}, {"text": "🌊"}),
        *content_block(
            3,
            {"toolUse": {"input": '{"port":'}},
            {"toolUse": {"input": '"Brest"}'}},
            start={"toolUse": {"toolUseId": "tooluse_1", "name": "tide"}},
        ),
        stop="tool_use",
    ),
}
ALL_TOOL_TURNS = TOOL_TURNS | CLOUD_TOOL_TURNS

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

CODE = {"executableCode": {"language": "PYTHON", "code": "print('ann@example.com')"}}
GROUNDING = {"groundingChunks": [{"web": {"uri": PAGE["url"], "title": PAGE["title"]}}]}
SERVER_USE = {"toolUseId": "s1", "name": "nova_grounding", "type": "server_tool_use"}
CONVERSE_CITED = {
    "title": PAGE["title"],
    "sourceContent": [{"text": "At noon."}],
    "location": {"web": {"url": PAGE["url"]}},
}
CLOUD_SEARCHES = {
    "gemini": sse(
        candidate(CODE),
        candidate({"text": "Noon, ann@example.com"}, finish="STOP", groundingMetadata=GROUNDING),
    ),
    "converse": conversed(
        *content_block(
            0, {"toolUse": {"input": '{"query": "ann@example.com"}'}}, start={"toolUse": SERVER_USE}
        ),
        *content_block(
            1, {"toolResult": [{"text": "Found."}]}, start={"toolResult": {"toolUseId": "s1"}}
        ),
        *content_block(2, {"text": "Noon, ann@example.com"}, {"citation": CONVERSE_CITED}),
    ),
}
