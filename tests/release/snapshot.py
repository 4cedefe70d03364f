"""What a release promises: its public signatures, and the values and objects that it stored.

The fixtures beside this file were written by the release that they are named for, with
`PYTHONPATH=ITS_CHECKOUT/src python -m tests.release.snapshot NAME`. They never change.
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

from tests.release import objects
from tests.release.values import VALUES

FIXTURES = Path(__file__).parent / "fixtures"
MODULES = ("svir", "svir.layers", "svir.server", "svir.testing")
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


def contents(value):
    """All that a value holds, whether or not it counts for equality."""
    if isinstance(value, BaseException):
        return type(value), value.args, vars(value)
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return type(value), {each.name: contents(getattr(value, each.name)) for each in fields}
    return [contents(each) for each in value] if isinstance(value, tuple) else value


def pickled(value):
    return base64.b64encode(pickle.dumps(value)).decode()


def unpickled(text):
    return pickle.loads(base64.b64decode(text))


def rows(release, name):
    lines = (FIXTURES / f"{release}-{name}.jsonl").read_bytes().splitlines()
    return [json.loads(line) for line in lines]


def stored(value):
    return {
        "pickle": pickled(value),
        "json": value.to_json() if hasattr(value, "to_json") else None,
    }


def main(release):
    # `Prices` pickles only without the `prices` extra, so hide that as a plain install would.
    sys.modules["genai_prices"] = None
    fixtures = {
        "signatures": signatures().items(),
        "values": map(stored, VALUES[release]()),
        "objects": [(name, pickled(each)) for name, each in objects.made().items()],
    }
    for name, entries in fixtures.items():
        lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in entries)
        (FIXTURES / f"{release}-{name}.jsonl").write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1])
