"""Large bodies: what is refused before it is parsed, and what is not copied for each item."""

import json
import random

import pytest

from svir import InvalidDataError, Request
from tests.support.bodies import text
from tests.support.gateway import body

MOST_VALUES = 400_000
LONG = "word " * 4000


def namespaced(count, description=LONG):
    tools = [{"type": "function", "name": f"t{number}"} for number in range(count)]
    spaces = [{"type": "namespace", "name": "sea", "description": description, "tools": tools}]
    return Request.from_wire("responses", body("responses", tools=spaces))


@pytest.mark.parametrize("count", [3, 200])
def test_the_tools_of_a_namespace_share_its_definition_in_memory_and_in_storage(count):
    request = namespaced(count)
    opened = Request.from_json(request.to_json())
    assert opened == request and len(request.to_json()) < 100_000
    for each in (request, opened, request.rewrite_text(str.upper)):
        assert len({id(tool.opaque.data["namespace"]) for tool in each.tools}) == 1


def test_a_usual_namespace_is_stored_as_older_releases_read_it():
    tools = json.loads(namespaced(50, "The sea.").to_json())["tools"]
    assert all(tool["opaque"]["data"]["namespace"]["name"] == "sea" for tool in tools)


@pytest.mark.parametrize(
    ("api", "role"), [("chat", "system"), ("responses", "developer"), ("responses", "assistant")]
)
def test_a_turns_large_field_is_not_copied_for_each_of_its_parts(api, role):
    turn = {"role": role, "content": [text("a")] * 50, "name": LONG}
    request = Request.from_wire(api, body(api, [turn]))
    assert request.to_json().count(LONG) == json.dumps(request.to_wire(api)).count(LONG) == 1


def test_too_many_values_are_refused_in_the_body_and_in_arguments():
    call = {"type": "function_call", "call_id": "c", "name": "f"}
    many = [[]] * (MOST_VALUES // 2)
    for sent in (
        body("responses", junk=many),
        body("responses", [call | {"arguments": json.dumps({"a": many})}]),
    ):
        with pytest.raises(InvalidDataError, match="400,000 JSON values"):
            Request.from_wire("responses", sent)


@pytest.mark.parametrize("seed", range(3))
def test_punctuation_in_strings_is_never_counted_and_never_hides_values(seed):
    words = "".join(random.Random(seed).choices('\\\\\\",[{é', k=150_000)) + "," * MOST_VALUES
    sent = body("chat", [{"role": "user", "content": words}])
    assert Request.from_wire("chat", sent).messages[0].parts[0].text == words
    with pytest.raises(InvalidDataError, match="JSON values"):
        Request.from_wire("chat", sent | {"junk": [0] * MOST_VALUES})
