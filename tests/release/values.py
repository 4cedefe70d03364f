"""One of every value that each release could store or pickle, made of its public names alone.

The fixtures hold these in the same order, so a released list is never changed.
"""

import svir
from svir.layers import Price, Reservation
from svir.testing import ReceivedRequest

ERRORS = (
    svir.TransportError, svir.TimedOutError, svir.RateLimitedError, svir.ServerError,
    svir.TruncatedStreamError, svir.AuthenticationError, svir.QuotaExhaustedError,
    svir.ContextOverflowError, svir.ContentFilterError, svir.BadRequestError, svir.ProtocolError,
    svir.UnsupportedError, svir.ResponseLimitError, svir.RejectedError, svir.ClosedError,
    svir.AttachmentError, svir.ConfigError, svir.InvalidDataError,
)  # fmt: skip


def of_ac620da():
    signed = svir.Opaque(api="messages", provider="anthropic", data={"signature": "c2ln"})
    usage = svir.Usage(input=9, output=4, total=13, reasoning=1, cache_read=2, cache_write=3)
    tool = svir.Tool("tide", description="Look up a tide.", strict=True)
    call = svir.ToolCall(id="c1", name="tide", arguments='{"port": "Brest"}', opaque=signed)
    result = svir.ToolResult(call_id="c1", content="noon", is_error=True)
    attachments = [
        svir.Image.from_bytes(b"GIF89a", "image/gif"),
        svir.Image.from_path("chart.png"),
        svir.Image.from_url("https://example.com/a.png"),
        svir.TextFile.from_bytes(b"hi", "a.txt"),
        svir.TextFile.from_path("b.txt", encoding="cp1252"),
        svir.Document.from_bytes(b"%PDF-", "c.pdf"),
    ]
    done = svir.Completion(
        parts=[svir.Reasoning("Hm.", source="thinking", opaque=signed), "Marée", call],
        finish="tool_calls",
        usage=usage,
        timing=svir.Timing(first_token=0.25, last_token=1),
        id="a1",
        model="m-1",
        raw_finish="tool_use",
    )
    schema = svir.Schema({"type": "object", "required": ["b", "a"]}, name="reply", strict=False)
    request = svir.Request(
        "m",
        system="Be brief.",
        tools=[tool],
        tool_choice=tool,
        response_format=schema,
        max_tokens=200,
        temperature=0,
        top_p=0.9,
        stop=["END"],
        seed=7,
        effort="low",
        send_reasoning=True,
        extra={"top_k": 5, "user": None},
    )
    conversation = request.user("Marée ?", *attachments).assistant(done).tool_results([result])
    response = svir.Response(
        status=200, headers={"a": "b"}, request_id="r", endpoint="https://e/v1", provider="p"
    )
    return [
        svir.Request("m", response_format="json"),
        conversation,
        *conversation.messages,
        *done.parts,
        *attachments,
        *(result, signed, usage, tool, schema, done, done.timing),
        svir.Completed(done),
        svir.ToolCallDelta(index=0, id="c1", name="tide", arguments="{"),
        svir.Progress("search"),
        svir.Model(id="m", context_length=8192),
        svir.Limits(tool_calls=3),
        svir.FinishReason.LENGTH,
        svir.ErrorKind.SERVER,
        svir.Outcome(completion=done, usage=usage),
        response,
        svir.Route(endpoint="https://e/v1", provider="p", attempts=2),
        Reservation(id="1", key="k", per=60, tokens=5, request_limit=None, token_limit=9),
        svir.ToolError("no"),
        svir.TimedOutError("late", deadline="total", started=True),
        svir.RejectedError("no", reason="rate_limit", retry_after=1.5),
        *(kind("why", status=500, code="c") for kind in ERRORS),
    ]


def of_7147e8b():
    passthrough = svir.Opaque(api="chat", provider="openai", data={"members": {"name": "ann"}})
    citation = svir.Citation(url="https://example.com", title="T", quote="q", opaque=passthrough)
    cited = svir.Text("Noon.", citations=[citation], opaque=passthrough)
    native = svir.Native("messages", {"type": "server_tool_use", "id": "s1"}, provider="anthropic")
    search = svir.Tool.native("responses", {"type": "web_search"})
    attachments = [
        svir.Image(url="https://example.com/a.png", opaque=passthrough),
        svir.TextFile(name="a.txt", data=b"hi", opaque=passthrough),
        svir.Document(name="c.pdf", data=b"%PDF-", opaque=passthrough),
    ]
    result = svir.ToolResult(
        call_id="c1", content="noon", attachments=[*attachments, native], opaque=passthrough
    )
    usage = svir.Usage(input=9, output=4, extra={"cost": 0.25})
    paused = svir.Completion(
        parts=[cited, native], finish="other", usage=usage, paused=True, extra={"tier": "flex"}
    )
    conversation = (
        svir.Request("m", tools=[search], tool_choice="auto", cache="1h", opaque=passthrough)
        .message(svir.Message.system("In French."))
        .message(svir.Message(role="user", parts=attachments, opaque=passthrough))
        .assistant(paused)
        .tool_results([result])
    )
    charges = (
        svir.Charge(provider=None, model="m", usage=svir.Usage(input=9, output=0), estimated=True),
        svir.Charge(provider="openai", model="m-1", usage=usage),
    )
    details = {
        "retryable": True,
        "sent": False,
        "started": True,
        "status": 500,
        "code": "c",
        "retry_after": 1.5,
        "request_id": "r",
        "endpoint": "https://e/v1",
        "provider": "p",
        "server_message": "Try later.",
    }
    return [
        *of_ac620da(),
        conversation,
        *conversation.messages,
        *attachments,
        *(citation, cited, native, search, result, usage, paused),
        svir.Request("m", cache=True),
        svir.Request("m", operation="embeddings", dimensions=2).user("tide"),
        svir.Completion(parts=[], finish="stop", vectors=[[0.5, -0.25]]),
        svir.Embeddings(vectors=[[0.5, -0.25]], usage=usage, model="m"),
        svir.Signature(passthrough),
        svir.ReasoningSource("thinking"),
        *charges,
        svir.Outcome(completion=paused, usage=usage, charges=charges),
        svir.Outcome(error=svir.ServerError("why", status=503), charges=charges[:1]),
        svir.Outcome(abandoned=True),
        svir.Route(endpoint="https://e/v1", provider="p", attempts=2, sent=3),
        Price(1.25, 10),
        Price(3, 15, cache_read=0.3, cache_write=3.75),
        ReceivedRequest(path="/v1/messages", headers={"a": "b"}, body={"model": "m"}),
        *(kind("why", **details) for kind in ERRORS),
    ]


VALUES = {"ac620da": of_ac620da, "7147e8b": of_7147e8b}
