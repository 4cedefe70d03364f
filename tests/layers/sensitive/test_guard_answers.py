import json
import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from svir import (
    Citation,
    Client,
    Completion,
    Native,
    Opaque,
    Progress,
    Reasoning,
    ServerError,
    Signature,
    Text,
    ToolCall,
    Usage,
)
from svir.layers import Guard, Retry, find_sensitive
from svir.testing import FakeService
from tests.support import REQUEST, answer, turns
from tests.support.content import (
    CARD,
    EMAIL,
    call_in,
    leaks,
    private_key,
    split_at,
    thought,
    through,
)

FILLER = "The tide turns at noon. "


def redact(detect=None, **options):
    return [Guard(detect, action="redact", check="answer", **options)]


def opaque(api="messages", **data):
    return Opaque(api=api, provider="p", data=data)


@pytest.mark.parametrize("action", ["block", "redact"])
@pytest.mark.parametrize("place", ["text", "reasoning", "arguments"])
async def test_nothing_leaks_wherever_the_answer_is_split(place, action):
    layers = [Guard(action=action, hold=len(EMAIL))]
    text = f"{FILLER}Write to {EMAIL} today. {FILLER}"
    if place == "arguments":
        text = json.dumps({"to": text}).replace("@", "\\u0040")
    for pieces in [*(split_at(text, cut) for cut in range(len(text))), list(text)]:
        scripts = {
            "text": pieces,
            "reasoning": [*map(thought, pieces)],
            "arguments": call_in(pieces),
        }
        result = await through(layers, scripts[place])
        assert leaks(EMAIL, result.everything) == []
        if action == "block":
            assert (result.error.reason, result.error.sent) == ("guard", True)
            assert "EMAIL" in str(result.error)
        else:
            [part] = result.done.parts
            shown = result.text + result.reasoning + result.arguments()
            assert shown == (part.arguments if place == "arguments" else part.text)
            assert shown == text.replace("\\u0040", "@").replace(EMAIL, "[EMAIL]")


PATTERNS = {"A": r"ab{1,4}c", "B": r"\bcc\b", "C": r"(?<=a )b+", "D": r"1{3}", "E": r"bca"}


def redacted_at_once(text):
    spans = [(*m.span(), label) for label, p in PATTERNS.items() for m in re.finditer(p, text)]
    result, position = "", 0
    for start, end, label in sorted(spans, key=lambda span: (span[0], -span[1])):
        result += f"{text[position:start]}[{label}]" if start >= position else ""
        position = max(position, end)
    return result + text[position:]


@settings(max_examples=80)
@given(
    st.lists(st.sampled_from([*"abc 1", "abc", "a b", "b" * 20, "1" * 31, " " * 40]), max_size=60),
    st.lists(st.integers(0, 400), max_size=20),
    st.integers(7, 20),
)
async def test_the_result_is_that_of_one_scan_of_the_whole_text(words, cuts, hold):
    text = "".join(words)
    result = await through(redact(PATTERNS, hold=hold), split_at(text, *cuts) or [""])
    assert result.text == result.done.text == redacted_at_once(text)


async def test_even_a_match_that_is_too_long_fares_the_same_however_it_is_split():
    layers, text = redact({"Q": r"<[^>]*>"}, hold=8), f"a <{'x' * 20}> b <{'y' * 200}> c"
    whole, by_letter = await through(layers, [text]), await through(layers, list(text))
    assert whole.text == by_letter.text == whole.done.text == by_letter.done.text


@pytest.mark.parametrize("size", [1, 7, 5000])
@pytest.mark.parametrize("closed", [True, False])
async def test_a_private_key_is_held_until_it_ends(size, closed):
    text = FILLER * 9 + (f"{private_key()} Done." if closed else private_key()[:1000])
    result = await through(redact(), split_at(text, *range(0, len(text), size)))
    assert result.text == result.done.text == FILLER * 9 + "[PRIVATE_KEY]" + " Done." * closed


async def test_it_holds_at_most_twice_hold_and_scans_about_once_for_each_hold():
    scans, delivered, held = [], [], []

    def detect(text):
        scans.append(text)
        return find_sensitive(text)

    class Measure:
        def wrap(self, inner):
            self.inner = inner
            return self

        async def call(self, request):
            stream, received = await self.inner.call(request), []

            def seen(event):
                held.append(len(received) - sum(map(len, delivered)))
                received.append(event)

            stream.on_event(seen)
            return stream

    script = [*map(thought, FILLER * 20), *FILLER * 20]
    client = Client(FakeService(script), layers=[*redact(detect, hold=40), Measure()])
    async with client.stream(REQUEST) as stream:
        async for event in stream:
            delivered.append(getattr(event, "text", ""))
    assert "".join(delivered) == FILLER * 40
    assert 40 <= max(held) <= 80
    assert len(scans) <= len(script) / 40 + 2


async def test_the_work_on_a_long_match_is_linear():
    async def work(lines):
        sizes = []

        async def detect(text):
            sizes.append(len(text))
            return find_sensitive(text)

        result = await through(redact(detect), private_key(lines).splitlines(keepends=True))
        assert result.text == "[PRIVATE_KEY]"
        return sum(sizes)

    assert await work(1000) < 13 * await work(100)


async def test_a_clean_answer_keeps_its_events_their_order_and_its_completion():
    signed, found = opaque(signature="s"), Native("messages", {"type": "result", "size": 3})
    cited = Citation(url="https://tides.example", title="Tides")
    first, second = call_in(['{"a":', ' "\\u00e9"}']), call_in(["{", "}"], index=1)
    mixed = [event for pair in zip(first, second, strict=True) for event in pair]
    events = [thought("Hm."), Signature(signed), Progress("search"), found, Text("Noon."), cited]
    events += [*mixed, Text(" Bye.")]
    done = answer("Noon. Bye.", extra={"logprobs": [{"token": "Noon"}]})
    result = await through([Guard()], [*events, done])
    assert (result.events, result.done, result.notes) == (events, done, [])
    assert result.done.extra == done.extra


async def test_text_is_read_as_one_across_citations():
    cited = Citation(url="https://tides.example")
    parts = [
        Text("To " + EMAIL[:4]),
        Text(EMAIL[4:9], citations=(cited,)),
        Text(EMAIL[9:] + " now"),
    ]
    result = await through(redact(), Completion(parts=parts, finish="stop"))
    assert result.events == [Text("To [EMAIL]"), cited, Text(" now")]
    assert result.done.parts == (Text("To [EMAIL]", citations=(cited,)), Text(" now"))


@pytest.mark.parametrize(
    ("piece", "interruption"),
    [(str, thought("h" * 500)), (str, thought("h" * 9)), (thought, "h" * 9)],
    ids=["text by long reasoning", "text by short reasoning", "reasoning by short text"],
)
async def test_no_part_of_an_interrupted_match_goes_out(piece, interruption):
    guard = Guard(action="redact", hold=len(EMAIL))
    for padding in range(1, 2 * len(EMAIL)):
        first, rest = split_at(" " * padding + EMAIL + " ", padding + 7)
        result = await through([guard], [piece(first), interruption, piece(rest)])
        assert leaks(EMAIL, result.everything) == [] and "[EMAIL]" in result.everything


@pytest.mark.parametrize("opening", [[], ["\n\n"]])
async def test_reasoning_and_the_text_after_it_both_stream(opening):
    script = [*opening, thought("h" * 100), "t" * 100, ServerError()]
    result = await through([Guard(hold=10)], script)
    assert result.reasoning == "h" * 100 and result.text.count("t") >= 80
    result = await through([Guard(hold=10)], [*script[:-2], script[-1]])
    assert len(result.reasoning) >= 80


async def test_parts_with_something_between_them_are_read_both_joined_and_apart():
    joined = await through(redact(), [EMAIL[:6], thought("Hm."), EMAIL[6:] + " now"])
    assert joined.events == [Text("[EMAIL]"), thought("Hm."), Text(" now")]
    assert joined.done.text == "[EMAIL] now"
    apart = await through(redact(), [f"It is {CARD}", thought("Hm."), "Next"])
    assert apart.text == apart.done.text == "It is [CARD]Next"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (f'{{ "a" : {CARD}, "b": 1.50}}', '{ "a" : "[CARD]", "b": 1.50}'),
        (f'{{"{EMAIL}": ["x\\n{CARD}"]}}', '{"[EMAIL]": ["x\\n[CARD]"]}'),
        (f'{{"{EMAIL}": 1, "a{EMAIL}": 2}}', '{"[EMAIL]": 1, "[EMAIL] (2)": 2}'),
        ('{"a": "\\u0034' + CARD[1:] + ' \\ud83d"}', '{"a": "[CARD] \\ud83d"}'),
        (json.dumps(json.dumps({"a": "?"})).replace("?", "\\\\u0034" + CARD[1:]), None),
        (f'```json\n{{"a": {CARD}}}\n```', '```json\n{"a": [CARD]}\n```'),
        ("{'a': '\\u0034" + CARD[1:] + "'}", "{'a': '[CARD]'}"),
        ('{"a": "\\u0034' + CARD[1:] + " and \\", '{"a": "[CARD] and \\'),
    ],
    ids=["number", "key", "two keys", "escapes", "twice", "fenced", "python", "cut"],
)
async def test_arguments_are_read_decoded_and_stream_as_the_completion_has_them(
    arguments, expected
):
    result = await through(redact(), call_in(list(arguments)))
    expected = expected or json.dumps(json.dumps({"a": "[CARD]"}))
    assert result.arguments() == result.done.calls[0].arguments == expected


async def test_a_replacement_is_not_replaced_again_and_hides_no_other_match():
    script = ["CODE", *call_in(['{"a": "CODE", b: CODE}'])]
    result = await through(redact({"CODE": "CODE"}), script)
    assert result.arguments() == '{"a": "[CODE]", b: [CODE]}'


async def test_the_pieces_of_a_call_that_ran_out_of_tokens_are_checked_too():
    script = [*call_in([f'{{"to": "{EMAIL}", "te']), Completion(parts=[], finish="length")]
    assert (await through(redact(), script)).arguments() == '{"to": "[EMAIL]", "te'


ELSEWHERE = {
    "quote": Text("a", citations=(Citation(quote=EMAIL),)),
    "title": Text("a", citations=(Citation(title=EMAIL),)),
    "url": Text("a", citations=(Citation(url=f"https://x.example/?to={EMAIL}"),)),
    "citation's own form": Text("a", citations=(Citation(opaque=opaque(cited_text=EMAIL)),)),
    "native input": Native("messages", {"type": "server_tool_use", "input": {"id": EMAIL}}),
    "native key": Native("messages", {"content": [{EMAIL: 1}]}),
    "native id": Native("messages", {"type": "result", "id": EMAIL}),
    "native arguments": Native("responses", {"arguments": '"\\u0071' + EMAIL[1:] + '"'}),
    "reasoning item": Reasoning(
        "",
        source="summary",
        opaque=opaque("responses", item={"encrypted_content": "e", "content": [{"text": EMAIL}]}),
    ),
    "reasoning details": Reasoning(
        "a", source="reasoning", opaque=opaque("chat", reasoning_details=[{"summary": EMAIL}])
    ),
    "call's own fields": ToolCall(id="c", name="t", arguments="{}", opaque=opaque(caller=EMAIL)),
}


@pytest.mark.parametrize("action", ["block", "redact"])
@pytest.mark.parametrize("where", [*ELSEWHERE, "extra", "completion only"])
async def test_no_other_place_in_an_answer_lets_a_match_out(where, action):
    if where == "extra":
        script = answer(extra={"search_results": [{"snippet": EMAIL}]})
    elif where == "completion only":
        script = ["Noon.", answer(f"Ask {EMAIL}")]
    else:
        script = Completion(parts=[ELSEWHERE[where], "b"], finish="stop")
    result = await through([Guard(action=action)], script)
    assert leaks(EMAIL, result.everything) == []
    assert result.error.reason == "guard" if action == "block" else result.done is not None


async def test_a_whole_part_that_a_service_delivers_as_an_event_is_checked_too():
    result = await through(redact(), [ELSEWHERE["quote"], ELSEWHERE["reasoning details"]])
    assert leaks(EMAIL, result.everything) == []


async def test_ids_signatures_and_positions_are_not_taken_for_text():
    data = {"id": "srv_123456", "encrypted_content": "a123456", "end_index": 123456, "n": 123456}
    signed = Reasoning("Hm.", source="thinking", opaque=opaque(signature="x123456"))
    done = Completion(parts=[signed, Native("messages", data)], finish="stop")
    result = await through(redact({"PIN": r"\d{6}"}), done.replace(extra={"created": 123456}))
    assert result.done.parts == (signed, Native("messages", data | {"n": "[PIN]"}))
    assert result.done.extra == {"created": 123456}


async def test_only_the_reasoning_that_changes_loses_its_signature():
    changed, clean, hidden = (
        Reasoning(text, source="thinking", opaque=opaque(**data))
        for text, data in [
            (f"{EMAIL} {FILLER * 30}", {"signature": "one"}),
            ("Hm.", {"signature": "two"}),
            ("", {"redacted": "three"}),
        ]
    )
    result = await through(redact(), Completion(parts=[changed, hidden, clean], finish="stop"))
    assert result.done.parts == (thought(f"[EMAIL] {FILLER * 30}"), hidden, clean)
    signatures = [each.opaque for each in result.events if isinstance(each, Signature)]
    assert signatures == [hidden.opaque, clean.opaque]
    assert ("dropped", {"what": "signature", "by": "rewrite_answer"}) in result.notes


async def test_logprobs_go_when_the_text_changes_and_the_rest_stays():
    extra = {"logprobs": [{"token": letter} for letter in EMAIL], "service_tier": "flex"}
    result = await through(redact(), answer(f"{EMAIL} or {EMAIL}", extra=extra, id="a1"))
    assert result.done == answer("[EMAIL] or [EMAIL]", id="a1") and len(result.done.charges) == 1
    assert (result.done.extra, result.done.usage) == (
        {"service_tier": "flex"},
        Usage(input=10, output=5),
    )
    assert result.notes == [
        ("dropped", {"what": "logprobs", "by": "rewrite_answer"}),
        ("guard", {"label": "EMAIL", "count": 2, "where": "answer", "action": "redact"}),
    ]


async def test_an_answer_that_breaks_while_all_is_held_is_retried():
    vendor = FakeService([f"To {EMAIL[:8]}", ServerError()], "Noon.")
    done = await Client(vendor, layers=[Retry(backoff=0), Guard()]).complete(REQUEST)
    assert (done.text, len(vendor.requests)) == ("Noon.", 2)


async def test_a_later_break_is_not_retried_and_what_was_held_stays_unseen():
    script = [FILLER * 20, f"To {EMAIL[:10]}", ServerError()]
    result = await through([Retry(backoff=0), Guard()], script)
    assert result.error.started and result.text and len(result.sent) == 1
    assert leaks(EMAIL, result.everything) == []


@pytest.mark.parametrize("before", [[], ["a"], [FILLER * 20]])
async def test_what_a_failing_server_quotes_is_redacted(before):
    script = [*before, ServerError(server_message=f"Bad call: {EMAIL}")]
    assert (await through([Guard()], script)).error.server_message == "Bad call: [EMAIL]"


@pytest.mark.parametrize("ending", [[], [FILLER * 20], [ServerError()]])
async def test_no_traceback_shows_what_was_held(ending):
    result = await through([Guard()], lambda request: [FILLER * 20, f"To {EMAIL} ", *ending])
    assert result.error is not None
    assert EMAIL not in result.traceback


async def test_a_blocked_answer_is_closed_at_once():
    ended = []

    class Watch:
        def wrap(self, inner):
            self.inner = inner
            return self

        async def call(self, request):
            (stream := await self.inner.call(request)).on_end(ended.append)
            return stream

    result = await through([Guard(), Watch()], [f"{EMAIL} {FILLER * 20}", math.inf])
    await turns()
    assert [outcome.error for outcome in ended] == [result.error]
    assert not result.error.started
    assert result.notes == [
        ("guard", {"label": "EMAIL", "count": 1, "where": "answer", "action": "block"})
    ]


async def test_an_answer_in_json_is_checked_decoded_and_stays_json_wherever_it_is_split():
    def said(email, accented, card, number):
        notes = f'{FILLER * 3}\U0001f30a "Mail\\"\n{email}\t{card}'
        return {"notes": notes, "to": accented, "card": number, "again": card}

    text = json.dumps(said(EMAIL, "renée@münchen.de", CARD, int(CARD)))
    request = REQUEST.replace(response_format="json")
    for cut in range(len(text)):
        result = await through(redact(hold=40), split_at(text, cut), request)
        assert result.text == result.done.text
        assert json.loads(result.text) == said("[EMAIL]", "[EMAIL]", "[CARD]", "[CARD]")
