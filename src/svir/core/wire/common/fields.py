"""Small helpers for reading and writing the fields of JSON objects."""

import re
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from svir.core.model.values import EMPTY, Json

PDF = "application/pdf"


def mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else EMPTY


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def only_set(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def type_of(data: Mapping[str, Any]) -> str:
    return str(data.get("type") or next(iter(data), ""))[:60]


def names_for_a_note(names: Iterable[str]) -> str:
    """Sanitise untrusted field names for logging."""
    return ", ".join(re.sub(r"[^\w .:-]", "?", name[:60]) for name in islice(names, 40))
