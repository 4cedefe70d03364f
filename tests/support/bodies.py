"""A request body of each wire API, with much that svir has no field for, as svir would spell it."""

from tests.support.replies import CALLED, CITED, FOUND, SEARCH, SIGNATURE, THOUGHT, WEB_SEARCH

MARK = {"cache_control": {"type": "ephemeral"}}
GIF, PDF = "R0lGODlh", "JVBERi0="
SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}}
FUNCTION = {"name": "tide", "description": "Look it up."}


def text(words, kind="text", **members):
    return {"type": kind, "text": words, **members}


def base64(media_type, data):
    return {"type": "base64", "media_type": media_type, "data": data}


BODIES = {
    "chat": {
        "model": "m",
        "messages": [
            {"role": "developer", "content": [text("Be brief.", **MARK), text("Be kind.")]},
            {
                "role": "user",
                "name": "ann",
                "content": [
                    text("Tide?", **MARK),
                    {
                        "type": "image_url",
                        "image_url": {"url": f"data:image/gif;base64,{GIF}", "detail": "low"},
                    },
                    {
                        "type": "file",
                        "file": {
                            "filename": "a",
                            "file_data": f"data:application/pdf;base64,{PDF}",
                        },
                    },
                ],
            },
            {
                "role": "assistant",
                "content": "Looking.",
                "annotations": [CITED["chat"]],
                "reasoning_content": "hm",
                "tool_calls": [
                    {
                        "id": "c1",
                        "type": "function",
                        "function": {"name": "tide", "arguments": '{"port": "Brest"}'},
                        "extra_content": SIGNATURE,
                    },
                    {"id": "c2", "type": "custom", "custom": {"name": "patch", "input": '"a"\n'}},
                ],
            },
            {"role": "tool", "tool_call_id": "c1", "content": [text("Noon.", **MARK)]},
            {"role": "tool", "tool_call_id": "c2", "content": "Done."},
            {"role": "system", "content": "Now in French."},
        ],
        "tools": [
            {"type": "function", "function": FUNCTION | {"parameters": SCHEMA}, **MARK},
            {"type": "custom", "custom": {"name": "patch"}},
        ],
        "reasoning": {"effort": "low", "exclude": True},
        "max_tokens": 2000,
        "top_k": 4,
    },
    "messages": {
        "model": "m",
        "system": [text("Be brief.", **MARK), text("Be kind.")],
        "messages": [
            {
                "role": "user",
                "content": [
                    text("Tide?", **MARK),
                    {
                        "type": "document",
                        "source": {"type": "text", "media_type": "text/plain", "data": "Low.\r\n"},
                        "citations": {"enabled": True},
                    },
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "hm", "signature": "SIGNED"},
                    SEARCH,
                    FOUND,
                    text("Looking.", citations=[CITED["messages"]]),
                    {"type": "tool_use", "id": "c1", "name": "tide", "input": {"port": "Brest"}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {
                        "type": "tool_result",
                        "tool_use_id": "c1",
                        "content": [
                            text("Noon."),
                            {"type": "image", "source": base64("image/gif", GIF)},
                        ],
                        **MARK,
                    }
                ],
            },
            {"role": "system", "content": [text("Now in French.")]},
        ],
        "tools": [FUNCTION | {"input_schema": SCHEMA, **MARK}],
        "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
        "thinking": {"type": "enabled", "budget_tokens": 1500},
        "max_tokens": 2000,
        "top_k": 4,
    },
    "responses": {
        "model": "m",
        "input": [
            {"role": "developer", "content": [text("Be brief.", "input_text")]},
            {"role": "user", "content": [text("Tide?", "input_text")]},
            THOUGHT,
            WEB_SEARCH,
            {
                "type": "message",
                "role": "assistant",
                "id": "msg_1",
                "status": "completed",
                "phase": "commentary",
                "content": [text("Looking.", "output_text", annotations=[CITED["responses"]])],
            },
            CALLED | {"namespace": "sea"},
            {"type": "custom_tool_call", "call_id": "c2", "name": "patch", "input": '"a"\n'},
            {
                "type": "function_call_output",
                "call_id": "call_1",
                "output": [
                    text("Noon.", "input_text"),
                    {
                        "type": "input_image",
                        "image_url": f"data:image/gif;base64,{GIF}",
                        "detail": "low",
                    },
                ],
            },
            {"type": "custom_tool_call_output", "call_id": "c2", "output": "Done."},
            {"role": "system", "content": [text("Now in French.", "input_text")]},
        ],
        "tools": [
            {"type": "custom", "name": "patch", "format": {"type": "text"}},
            {
                "type": "namespace",
                "name": "sea",
                "description": "The sea.",
                "tools": [{"type": "function", **FUNCTION, "parameters": SCHEMA}],
            },
        ],
        "reasoning": {"effort": "low", "summary": "auto"},
        "include": ["web_search_call.results", "reasoning.encrypted_content"],
        "store": False,
        "max_output_tokens": 2000,
        "top_k": 4,
    },
}
