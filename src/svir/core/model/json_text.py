"""Applies a function to the strings and numbers in JSON text, and leaves every other byte alone.

The text is scanned, not parsed. So its spacing and its spelling of numbers survive, and neither
deep nesting nor a number of thousands of digits is a problem.
"""

import json
import re
from collections.abc import Callable

import msgspec

Change = Callable[[str], str]

# The closing quote is optional, so that a string that was cut short is scanned only once.
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_STRINGS = re.compile(_STRING, re.DOTALL)
_TOKENS = re.compile(rf"({_STRING})(\s*:)?|(-?[0-9][0-9.eE+-]*)|[{{}}]", re.DOTALL)
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_OPENING = re.compile(r'[\s\ufeff]*+["\[{]')
_SURROGATE = re.compile("[\ud800-\udfff]")
_BETWEEN_TOKENS = re.compile(r"(?:[\[\],\s]++|true|false|null)*+")
_VALIDATOR = msgspec.json.Decoder(msgspec.Raw)
_STRING_DECODER = json.JSONDecoder(strict=False)
_LEVELS_OF_ENCODING = 4  # JSON inside a string of JSON is common in the results of MCP tools.


def in_arguments(text: str, change: Change, *, keys: bool = True) -> str:
    """Change each key, string and number. Text that is not JSON is treated as a result is."""
    if not _is_json(text):
        return change(_in_escaped_strings(text, change, _LEVELS_OF_ENCODING))
    objects: list[dict[str, str]] = [{}]

    def rewritten(token: re.Match[str]) -> str:
        string, colon, number = token.groups()
        if number:
            after = change(number)
            return after if after == number or _NUMBER.fullmatch(after) else _encoded(after, "")
        if string is None:
            if token[0] == "{":
                objects.append({})
            elif len(objects) > 1:
                objects.pop()
            return token[0]
        if not (before := _decoded(string)) or (colon and not keys):
            return token[0]
        if colon:
            after = distinct_key(change(before), before, objects[-1])
        else:
            after = in_result(before, change)
        return token[0] if after == before else _encoded(after, string) + (colon or "")

    return _TOKENS.sub(rewritten, text)


def in_result(text: str, change: Change, levels: int = _LEVELS_OF_ENCODING) -> str:
    """Change the whole text, and before that, if it looks like JSON, each string with escapes.

    JSON Lines and JSON that was cut short count too, since their escapes hide as much.
    """
    if levels and "\\" in text and _OPENING.match(text):
        text = _in_escaped_strings(text, change, levels)
    return change(text)


def distinct_key(key: str, original: str, taken: dict[str, str]) -> str:
    """Number a rewritten key if another key of its object became the same, so both values stay."""
    candidate, number = key, len(taken)
    while taken.setdefault(candidate, original) != original:
        number += 1
        candidate = f"{key} ({number})"
    return candidate


def _in_escaped_strings(text: str, change: Change, levels: int) -> str:
    def rewritten(token: re.Match[str]) -> str:
        string = token[0]
        if "\\" not in string:
            return string
        is_cut = (before := _decoded(string)) is None
        if not (before := _decoded(string + '"') if is_cut else before):
            return string
        if (after := in_result(before, change, levels - 1)) == before:
            return string
        return _encoded(after, string)[: -1 if is_cut else None]

    changed = _STRINGS.sub(rewritten, text)
    return text if changed == text else changed


def _is_json(text: str) -> bool:
    try:
        _VALIDATOR.decode(text)
    except (ValueError, msgspec.DecodeError):
        return False
    except RecursionError:  # It is too deep to validate, so check that the scan would miss nothing.
        tokens = _TOKENS.finditer(text)
        readable = all(_decoded(each[1]) is not None for each in tokens if each[1])
        return readable and bool(_BETWEEN_TOKENS.fullmatch(_TOKENS.sub("", text)))
    return True


def _decoded(string: str) -> str | None:
    if "\\" not in string and len(string) > 1 and string[-1] == '"':
        return string[1:-1]
    try:
        decoded: str = _STRING_DECODER.decode(string)
    except ValueError:
        return None
    return decoded


def _encoded(text: str, original: str) -> str:
    """Write a JSON string, with `\\u` escapes only if the original was written that way."""
    written = json.dumps(text, ensure_ascii=original.isascii() and "\\u" in original)
    return _SURROGATE.sub(lambda half: f"\\u{ord(half[0]):04x}", written)
