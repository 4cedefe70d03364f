"""What Gemini and Bedrock would refuse: by their SDKs' types, and by their rules for a history."""

import base64
import json
import re
from functools import cache
from itertools import pairwise

import botocore.session
from botocore.validate import ParamValidator
from google.genai import types

_GEMINI_TYPES = {
    "contents": types.Content,
    "systemInstruction": types.Content,
    "tools": types.Tool,
    "toolConfig": types.ToolConfig,
    "generationConfig": types.GenerationConfig,
}


def check_gemini(body):
    for name, value in body.items():
        for each in value if isinstance(value, list) else [value]:
            _GEMINI_TYPES[name].model_validate_json(json.dumps(each))
    turns = body["contents"]
    assert turns[0]["role"] == turns[-1]["role"] == "user"
    assert not _members(turns[0], "functionResponse")
    for before, turn in pairwise(turns):
        calls, results = _members(before, "functionCall"), _members(turn, "functionResponse")
        assert [(c.get("id"), c["name"]) for c in calls] == [
            (r.get("id"), r["name"]) for r in results
        ]
        assert len(results) in (0, len(turn["parts"]))
        if signed := [part for part in turn["parts"] if "functionCall" in part]:
            assert (before["role"], turn["role"]) == ("user", "model")
            assert "thoughtSignature" in signed[0]
    for turn in turns:
        assert turn["parts"] and turn["role"] in ("user", "model")
        assert all(p.get("text", "a").strip() or p["thoughtSignature"] for p in turn["parts"])
    if "toolConfig" in body:
        assert body["tools"][0]["functionDeclarations"]


def check_converse(body, model="anthropic.claude"):
    shape = _converse_shape()
    arguments = _within_limits({"modelId": model, **body}, shape)
    report = ParamValidator().validate(arguments, shape)
    assert not report.has_errors(), report.generate_report()
    turns = body["messages"]
    assert [t["role"] for t in turns] == (["user", "assistant"] * len(turns))[: len(turns)]
    for before, turn in pairwise([{"content": []}, *turns]):
        calls, results = _members(before, "toolUse"), _members(turn, "toolResult")
        assert sorted(c["toolUseId"] for c in calls) == sorted(r["toolUseId"] for r in results)
        texts = [t for holder in (turn, *results) for t in _members(holder, "text")]
        assert turn["content"] and all(text.strip() for text in texts)
        if _members(turn, "document"):
            assert _members(turn, "text") and not results
        if results:
            assert "toolConfig" in body
            assert "anthropic" in model or len(results) == len(turn["content"])
    names = [each["name"] for turn in turns for each in _members(turn, "document")]
    assert all(re.fullmatch(r"([a-zA-Z0-9()\[\]-] ?)+", name) for name in names)
    ids = [each["toolUseId"] for turn in turns for each in _members(turn, "toolUse")]
    assert len({*names}) == len(names) and len({*ids}) == len(ids)
    assert "mistral" not in model or all(re.fullmatch("[a-zA-Z0-9]{9}", id) for id in ids)


CHECKS = {"gemini": check_gemini, "converse": check_converse}


def _members(turn, kind):
    return [each[kind] for each in turn.get("parts", turn.get("content")) if kind in each]


@cache
def _converse_shape():
    service = botocore.session.get_session().get_service_model("bedrock-runtime")
    return service.operation_model("ConverseStream").input_shape


def _within_limits(value, shape):
    """The value as boto3 takes it. botocore's validator skips enums, patterns and maximums."""
    limits, kind = shape.metadata, shape.type_name
    if kind == "structure" and not shape.is_document_type:
        return {name: _within_limits(each, shape.members[name]) for name, each in value.items()}
    if "max" in limits:
        assert (len(value) if isinstance(value, str | list) else value) <= limits["max"], shape
    if kind == "list":
        return [_within_limits(each, shape.member) for each in value]
    if kind == "string" and shape.name != "ConversationalModelId":
        assert value in (shape.enum or [value]), shape
        assert re.fullmatch(limits.get("pattern", ".*"), value, re.DOTALL), shape
    return base64.b64decode(value, validate=True) if kind == "blob" else value
