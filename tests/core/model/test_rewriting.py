import json
import re

import pytest

from svir import Document, Message, Native, Request, TextFile, ToolCall
from tests.support.bodies import BODIES, MARK, text
from tests.support.gateway import body

ANN = "ann@example.com"
CARD = "4111111111111111"


def redact(words):
    return re.sub(r"\w+@example\.com", "[email]", words).replace(CARD, "[card]")


def arguments_after(arguments, function=redact):
    call = ToolCall(id="a", name="f", arguments=arguments)
    request = Request("m", messages=[Message(role="assistant", parts=[call])])
    return request.rewrite_text(function).messages[0].parts[0].arguments


def result_after(content, function=redact):
    request = Request("m", messages=[Message.tool_result("a", content)])
    return request.rewrite_text(function).messages[0].parts[0].content


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


PLAIN = {"type": "text", "media_type": "text/plain", "data": "Low."}
LINK = {"type": "url", "url": "https://example.com/a.pdf"}
PDF = "data:application/pdf;base64,JVBERi0="
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search"}
SIGNED = {"type": "thinking", "thinking": "hm", "signature": "s"}
PLACES = [
    ("chat", {"user": ANN, "safety_identifier": ANN, "prompt_cache_key": ANN}),
    ("chat", {"metadata": {"id": ANN, ANN: "type", "n": int(CARD)}}),
    ("chat", {"prediction": {"type": "content", "content": ANN}, "documents": [{"text": ANN}]}),
    ("chat", {"web_search_options": {"user_location": {"approximate": {"city": ANN}}}}),
    *(
        ("chat", {"messages": [{"role": role, "content": "Hi", "name": ANN}]})
        for role in ("system", "developer", "user", "assistant")
    ),
    ("chat", {"messages": user({"type": "file", "file": {"filename": ANN, "file_data": PDF}})}),
    ("chat", {"messages": user({"type": "document_url", "document_name": ANN})}),
    ("messages", {"metadata": {"user_id": ANN}}),
    ("messages", {"system": [text("Be brief.", context=ANN)]}),
    ("messages", {"messages": user({"type": "document", "source": PLAIN, "title": ANN})}),
    ("messages", {"messages": user({"type": "document", "source": PLAIN, "context": ANN})}),
    ("messages", {"messages": user({"type": "document", "source": LINK, "title": ANN})}),
    ("messages", {"messages": user({"type": "image", "source": LINK, "name": ANN})}),
    ("messages", {"messages": user(SEARCH | {"input": {ANN: [int(CARD)]}})}),
    ("messages", {"messages": [{"role": "assistant", "content": [SIGNED | {"name": ANN}]}]}),
    ("responses", {"input": [{"role": "assistant", "content": "Hi", "name": ANN}]}),
    ("responses", {"input": user({"type": "input_file", "filename": ANN, "file_data": PDF})}),
    ("responses", {"input": [{"type": "mcp_call", "arguments": f'{{"n": {CARD}}}'}]}),
]


@pytest.mark.parametrize(("api", "fields"), PLACES)
def test_names_titles_and_passthrough_fields_are_rewritten(api, fields):
    request = Request.from_wire(api, body(api) | fields)
    sent = json.dumps(request.rewrite_text(redact).to_wire(api))
    assert ANN not in sent and CARD not in sent
    assert "[email]" in sent or "[card]" in sent


def test_file_names_and_the_user_in_extra_are_rewritten():
    files = TextFile.from_bytes(b"Low.", ANN), Document.from_bytes(b"%PDF-", ANN)
    request = Request("m", extra={"user": ANN, "top_k": 1}).user(*files).rewrite_text(redact)
    assert [part.name for part in request.messages[0].parts] == ["[email]"] * 2
    assert request.extra == {"user": "[email]", "top_k": 1}


def test_a_request_that_does_not_change_is_the_same_object(api):
    request = Request.from_wire(api, BODIES[api])
    assert request.rewrite_text(lambda words: "".join(list(words))) is request


def test_settings_keywords_and_tools_are_not_text(api):
    before = Request.from_wire(api, BODIES[api])
    sent, rewritten = before.to_wire(api), before.rewrite_text(str.upper).to_wire(api)
    for name in sent.keys() - {"messages", "input", "system"}:
        assert rewritten[name] == sent[name]
    keywords = re.compile(r'"(?:type|role|detail|phase|signature|id|call_id)": "[^"]*"')
    assert keywords.findall(json.dumps(rewritten)) == keywords.findall(json.dumps(sent))


def test_the_blocks_of_a_system_prompt_keep_their_marks():
    blocks = [text("One.\n"), text(f"Ask\n\n{ANN}.", **MARK), text("Three.")]
    request = Request.from_wire("messages", body("messages") | {"system": blocks})
    blocks[1]["text"] = "Ask\n\n[email]."
    assert request.rewrite_text(redact).to_wire("messages")["system"] == blocks
    assert request.rewrite_text(lambda _: "*").to_wire("messages")["system"] == [text("*", **MARK)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            f'{{ "n" : {CARD},"x":1.50e3,  "é":"\\u00e9"}}',
            '{ "n" : "[card]","x":1.50e3,  "é":"\\u00e9"}',
        ),
        (f'[{{"{ANN}": 1}}, {{"bob@example.com": 2}}]', '[{"[email]": 1}, {"[email]": 2}]'),
        (f'{{"{ANN}": 1, "bob@example.com": 2}}', '{"[email]": 1, "[email] (2)": 2}'),
        ('{"a": "To:\\nann\\u0040example.com"}', '{"a": "To:\\n[email]"}'),
        ('{"a": "To:\\nann@example.com, and', '{"a": "To:\\n[email], and'),
        (f'{{"a": "\\ud800 é {ANN}"}}', '{"a": "\\ud800 é [email]"}'),
        (f"{{'a': '{ANN}'}}", "{'a': '[email]'}"),
        ('{"a": ' + "1" * 5000 + "}",) * 2,
        ("[" * 50_000 + CARD + "]" * 50_000, "[" * 50_000 + '"[card]"' + "]" * 50_000),
        ("[" * 50_000 + ANN, "[" * 50_000 + "[email]"),
    ],
    ids=lambda value: value[:30],
)
def test_only_what_changes_in_arguments_is_written_anew(before, after):
    assert arguments_after(before) == after


def test_a_number_that_stays_a_number_is_not_quoted():
    assert arguments_after('{"n": 12}', lambda words: words.replace("1", "9")) == '{"n": 92}'


def test_a_custom_tools_input_is_one_text():
    request = Request.from_wire("responses", BODIES["responses"]).rewrite_text(str.upper)
    items = request.to_wire("responses")["input"]
    assert [item["input"] for item in items if "input" in item] == ['"A"\n']


def test_a_json_result_is_seen_decoded_and_then_whole():
    seen, content = [], '{"a": "one\\ntwo",  "b": "three"}'
    assert result_after(content, lambda words: seen.append(words) or words) is content
    assert seen == ["one\ntwo", content]


@pytest.mark.parametrize("levels", [1, 2, 3])
def test_no_escape_in_a_result_hides_a_match_or_is_broken_by_one(levels):
    before, after = f"é:\n{ANN}", "é:\n[email]"
    for _ in range(levels):
        before, after = json.dumps({"note": before}), json.dumps({"note": after})
    assert result_after(before) == after
    assert result_after(f"{before}\n{before}") == f"{after}\n{after}"


def test_a_pattern_may_span_a_key_and_its_value_in_a_result():
    def hide(words):
        return re.sub(r'"password": "[^"]*"', '"password": "*"', words)

    assert result_after('{"password": "a\\tb"}', hide) == '{"password": "*"}'


def test_the_name_of_a_server_tool_stays_and_that_of_a_file_does_not():
    parts = Native("messages", SEARCH), Native("converse", {"document": {"name": "fares"}})
    tool, file = Request("m").user(*parts).rewrite_text(str.upper).messages[0].parts
    assert (tool, file.data) == (parts[0], {"document": {"name": "FARES"}})
