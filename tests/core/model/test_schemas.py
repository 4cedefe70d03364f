import enum
import json
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, TypedDict

import jsonschema
import msgspec
import pydantic
import pytest

import svir
from svir import ConfigError, InvalidDataError, Request
from tests.support import answer


class Phase(enum.Enum):
    EBB = "ebb"
    FLOOD = "flood"


@dataclass
class Port:
    name: str
    depth: float | None = None


@dataclass
class Buoy:
    number: int


@dataclass
class AsDataclass:
    phase: Phase
    where: Port | Buoy
    level: int | str
    tags: list[Literal["a", "b"]] = field(default_factory=list)


class AsTypedDict(TypedDict):
    phase: Phase
    where: Port | Buoy
    level: int | str
    tags: NotRequired[list[Literal["a", "b"]]]


class AsStruct(msgspec.Struct):
    phase: Phase
    where: Buoy | None
    level: int | str
    tags: list[Literal["a", "b"]] = []


class AsPydantic(pydantic.BaseModel):
    phase: Phase = pydantic.Field(description="Which way it runs.")
    where: Port | Buoy
    level: int | str
    tags: list[Literal["a", "b"]] = []


@dataclass
class Tree:
    children: list["Tree"]


KINDS = [AsDataclass, AsTypedDict, AsStruct, AsPydantic]
VALUE = {"phase": "ebb", "where": {"number": 3}, "level": "high", "tags": ["a"]}


def schema_of(kind):
    return json.loads(Request("m", response_format=kind).response_format.to_json())["schema"]


def nodes(schema):
    if isinstance(schema, dict):
        yield schema
    for child in schema.values() if isinstance(schema, dict) else schema:
        if isinstance(child, dict | list):
            yield from nodes(child)


@pytest.mark.parametrize("kind", [*KINDS, Tree])
def test_a_type_becomes_a_schema_that_strict_mode_accepts(kind):
    schema = schema_of(kind)
    jsonschema.Draft202012Validator.check_schema(schema)
    assert schema["type"] == "object"
    for node in nodes(schema):
        assert node.keys().isdisjoint({"default", "oneOf"})
        assert "$ref" not in node or len(node) == 1
        if node.get("type") == "object":
            assert node["additionalProperties"] is False
            assert node["required"] == list(node["properties"])


@pytest.mark.parametrize("kind", KINDS)
def test_what_the_schema_allows_parses_back_into_the_type(kind):
    assert list(schema_of(kind)["properties"]) == list(VALUE)
    jsonschema.validate(VALUE, schema_of(kind))
    expected = kind(phase=Phase.EBB, where=Buoy(3), level="high", tags=["a"])
    assert answer(json.dumps(VALUE)).parse(kind) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_an_answer_that_does_not_fit_is_invalid_data(kind):
    with pytest.raises(InvalidDataError, match=kind.__name__):
        answer(json.dumps(VALUE | {"phase": "slack"})).parse(kind)


@dataclass
class Loose:
    anything: dict[str, Any]


@pytest.mark.parametrize(("kind", "named"), [(Loose, "anything"), (list[int], "object")])
def test_a_type_that_strict_mode_cannot_say_is_refused_by_name(kind, named):
    with pytest.raises(ConfigError, match=named):
        Request("m", response_format=kind)


@dataclass
class Sum:
    terms: "list[Sum | Product | int]"
    plus: bool


@dataclass
class Product:
    terms: "list[Sum | Product | int]"
    times: bool


def test_a_recursive_union_is_read_in_one_pass_and_fails_briefly():
    def nested(leaf):
        text = '{"plus": 0, "times": true, "terms": [' * 40 + leaf + "]}" * 40
        return svir.Completion(parts=[text], finish="stop")

    node = nested("7").parse(Product)
    for _ in range(40):
        assert type(node) is Product
        [node] = node.terms
    assert node == 7
    with pytest.raises(svir.InvalidDataError, match="Expected `int`") as caught:
        nested("null").parse(Product)
    assert len(str(caught.value)) < 2000
