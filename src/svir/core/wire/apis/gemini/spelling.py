"""One spelling for a body that Google's JSON lets callers write in several.

A field's name may be camelCase or snake_case, a list of one may be a bare object, and bytes are
base64 in either alphabet. Everything that reads or screens a body sees only the first of each.
"""

import re
from functools import lru_cache
from typing import Any

from svir.core.errors import InvalidDataError
from svir.core.model.values import Json

# The keys within these fields are the caller's own, or a schema's.
_CALLERS_OWN = frozenset({
    "args", "response", "labels", "partMetadata", "parameters", "parametersJsonSchema",
    "responseSchema", "responseJsonSchema", "schema",
})  # fmt: skip
_LISTS = frozenset({
    "contents", "parts", "tools", "functionDeclarations", "safetySettings", "responseFormat",
    "requests",
})  # fmt: skip
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])_([a-z])")
_LONGEST_NAME = 64
_TO_STANDARD_ALPHABET = str.maketrans("-_", "+/")


def respell(fields: Json) -> None:
    """Rewrite an object in place, at every depth, with camelCase names and real lists."""
    if "_" in "".join(fields):
        renamed = with_camel_names(fields)
        fields.clear()
        fields.update(renamed)
    for name, value in fields.items():
        if name in _LISTS and type(value) is dict:
            value = fields[name] = [value]
        if value and name not in _CALLERS_OWN:
            _respell_within(value)


def _respell_within(value: Any) -> None:
    if type(value) is dict:
        respell(value)
    elif type(value) is list:
        for item in filter(None, value):
            _respell_within(item)


def with_camel_names(fields: Json) -> Json:
    """A shallow copy without nulls, which SDKs write for what is not set."""
    renamed: Json = {}
    for name, value in fields.items():
        camel = _camel_case(name) if len(name) <= _LONGEST_NAME else name
        if value is not None and renamed.setdefault(camel, value) is not value:
            raise InvalidDataError(f"The body has {camel!a} in both its spellings.", sent=False)
    return renamed


@lru_cache(maxsize=512)
def _camel_case(name: str) -> str:
    return _WORD_BREAK.sub(lambda found: found[1].upper(), name)


def in_standard_alphabet(base64: str) -> str:
    return base64.translate(_TO_STANDARD_ALPHABET) if "-" in base64 or "_" in base64 else base64
