"""OpenAI's custom tools take free text. To the rest of svir they are functions of one string."""

import json
from collections.abc import Mapping
from typing import Any

from svir.core.errors import InvalidDataError
from svir.core.model.loose_json import read_arguments
from svir.core.model.values import Json

OPENING, CLOSING = '{"input":"', '"}'


def as_function(name: str, definition: Mapping[str, Any]) -> Json:
    """The fields of a `Tool`."""
    description, grammar = definition.get("description"), definition.get("format")
    text: Json = {"type": "string", "description": "The tool's whole input, as plain text."}
    if isinstance(grammar, Mapping) and grammar.get("type") == "grammar":
        nested = grammar.get("grammar")
        rules = (nested if isinstance(nested, Mapping) else grammar).get("definition")
        text["description"] += f" It must follow this grammar:\n{rules}"
    return {
        "name": name,
        "description": description if isinstance(description, str) else "",
        "schema": {"type": "object", "properties": {"input": text}, "required": ["input"]},
    }


def escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def as_arguments(text: str) -> str:
    return OPENING + escaped(text) + CLOSING


def as_input(arguments: str) -> str:
    try:
        value = read_arguments(arguments)
    except InvalidDataError:
        return arguments
    text = value.get("input") if isinstance(value, dict) else value
    return text if isinstance(text, str) else arguments
