"""What a release promises: its public signatures, and the values that it stored.

The fixtures beside this file were written by the release that they are named for, with
`python -m tests.release.snapshot NAME`. They are never changed afterwards.
"""

import base64
import dataclasses
import enum
import importlib
import inspect
import json
import pickle
import sys
from pathlib import Path

import svir
from svir.layers import Reservation

FIXTURES = Path(__file__).parent / "fixtures"
MODULES = ("svir", "svir.layers", "svir.testing")
PROTOCOLS = (
    "__aenter__", "__aexit__", "__aiter__", "__anext__", "__enter__", "__exit__", "__getitem__",
    "__iter__", "__len__", "__next__",
)  # fmt: skip


def default_of(parameter):
    value = parameter.default
    if value is parameter.empty:
        return "required"
    return repr(value) if isinstance(value, str | int | float | tuple | None) else "optional"


def describe(value):
    """A callable's parameters, and whether it is awaited. Anything else is just present."""
    if isinstance(value, enum.Enum):
        return {"value": value.value}
    if not callable(value) or isinstance(value, enum.EnumMeta):
        return {}
    function = value.__init__ if isinstance(value, type) else value
    parameters = inspect.signature(function).parameters.values()
    return {
        "async": inspect.iscoroutinefunction(value),
        "parameters": [
            [each.name, each.kind.name, default_of(each)]
            for each in parameters
            if each.name != "self" and not each.name.startswith("_")
        ],
    }


def members(cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("svir")]
    names = {name for base in own for name in vars(base)}
    return sorted(name for name in names if not name.startswith("_") or name in PROTOCOLS)


def signatures():
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = describe(value)
            for member in members(value) if isinstance(value, type) else ():
                found[f"{path}.{member}"] = describe(getattr(value, member))
    return found


def values():
    """One of everything that can be stored or pickled, made of released names alone."""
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
        *(kind("why", status=500, code="c") for kind in svir.Error.__subclasses__()[:18]),
    ]


def contents(value):
    """All that a value holds, whether or not it counts for equality."""
    if isinstance(value, BaseException):
        return type(value), value.args, vars(value)
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return type(value), {each.name: contents(getattr(value, each.name)) for each in fields}
    return [contents(each) for each in value] if isinstance(value, tuple) else value


def main(release):
    stored = [
        {
            "pickle": base64.b64encode(pickle.dumps(value)).decode(),
            "json": value.to_json() if hasattr(value, "to_json") else None,
        }
        for value in values()
    ]
    for name, rows in (("signatures", signatures().items()), ("values", stored)):
        lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        (FIXTURES / f"{release}-{name}.jsonl").write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1])
