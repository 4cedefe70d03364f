import pytest

from svir import Request
from tests.support.bodies import MARK, text
from tests.support.gateway import body

LONG = "word " * 8000  # 10,000 tokens.
PLAIN = {"type": "text", "media_type": "text/plain", "data": "Low."}
SCHEMA = {"type": "object", "description": LONG}
FUNCTIONS = [{"type": "function", "name": f"t{number}"} for number in range(20)]
CALL = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
THOUGHT = {"type": "reasoning", "encrypted_content": "e", "summary": [text(LONG, "summary_text")]}


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("chat", {"messages": [{"role": "user", "content": "Hi", "name": LONG}]}),
        ("chat", {"messages": [{"role": "system", "content": "Hi", "name": LONG}]}),
        ("chat", {"tools": [{"type": "custom", "custom": {"name": "a", "description": LONG}}]}),
        ("chat", {"documents": [{"text": LONG}], "metadata": {"unread": LONG}}),
        ("messages", {"messages": user({"type": "document", "source": PLAIN, "title": LONG})}),
        ("messages", {"messages": user({"type": "document", "source": PLAIN, "context": LONG})}),
        ("messages", {"messages": user(text("Hi", citations=[{"cited_text": LONG}]))}),
        ("messages", {"tools": [{"name": "a", "input_examples": [{"a": LONG}]}]}),
        ("messages", {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}),
        ("responses", {"input": [CALL | {"name": LONG}]}),
        ("responses", {"input": [THOUGHT, CALL]}),
        ("responses", {"input": [{"role": "assistant", "content": [text("a")] * 9, "name": LONG}]}),
        ("responses", {"tools": [{"type": "namespace", "description": LONG, "tools": FUNCTIONS}]}),
    ],
)
def test_all_that_the_model_reads_counts_once(api, fields):
    request = Request.from_wire(api, body(api) | fields)
    for estimate in (request.estimate_tokens(), request.estimate_tokens(text_only=True)):
        assert 10_000 <= estimate < 10_400


def test_an_empty_request_is_zero_and_a_cache_mark_adds_nothing():
    assert Request("m").estimate_tokens() == 0
    plain, marked = (
        Request.from_wire("messages", body("messages", user(text("Hi", **mark))))
        for mark in ({}, MARK)
    )
    assert plain.estimate_tokens() == marked.estimate_tokens() > 0


def test_a_screenshot_in_a_native_part_counts_as_an_image():
    output = {"type": "computer_screenshot", "image_url": "data:image/png;base64," + "A" * 400_000}
    sent = body("responses", [{"type": "computer_call_output", "output": output}])
    request = Request.from_wire("responses", sent)
    assert 1600 < request.estimate_tokens() < 1700
    assert request.estimate_tokens(text_only=True) < 100
