import asyncio
import json
import re
import threading

import pytest

from svir import (
    Client,
    ConfigError,
    Message,
    RateLimitedError,
    RejectedError,
    Request,
    ServerError,
    TextFile,
    ToolCall,
)
from svir.layers import Fallback, Guard, Mask, Retry, find_sensitive
from svir.testing import FakeService, check_layer
from tests.support import REQUEST
from tests.support.content import CARD, EMAIL, leaks, through


def after_a_call(arguments, result):
    call = ToolCall(id="c", name="find", arguments=arguments)
    request = REQUEST.message(Message(role="assistant", parts=[call]))
    return request.message(Message.tool_result("c", result))


def text_sent(result):
    return result.sent[0].messages[-1].parts[0].text


ESCAPED = json.dumps({"to": f"Hi\n{EMAIL}"}).replace("@", "\\u0040")
PLACES = {
    "system": Request("m", system=EMAIL).user("Hi"),
    "turn": Request("m").user(EMAIL),
    "arguments": after_a_call(ESCAPED, "ok"),
    "key": after_a_call(json.dumps({EMAIL: 1}), "ok"),
    "result": after_a_call("{}", ESCAPED),
    "user field": Request.from_wire(
        "chat", {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "user": EMAIL}
    ),
}


@pytest.mark.parametrize("place", PLACES)
async def test_a_request_with_a_match_is_blocked_unsent(place):
    result = await through([Guard()], "Noon.", PLACES[place])
    assert isinstance(result.error, RejectedError)
    assert (result.error.reason, result.error.sent, result.sent) == ("guard", False, [])
    assert "EMAIL" in str(result.error) and leaks(EMAIL, result.everything) == []


@pytest.mark.parametrize("layer", [Guard(action="redact"), Mask()], ids=repr)
@pytest.mark.parametrize("place", PLACES)
async def test_a_match_is_replaced_wherever_it_is(place, layer):
    [sent] = (await through([layer], "Noon.", PLACES[place])).sent
    assert "[EMAIL" in sent.to_json() and EMAIL[:7] not in sent.to_json()


async def test_a_request_gets_one_note_for_each_label_with_a_count():
    request = after_a_call("{}", json.dumps({"a": f"x\n{EMAIL}", "b": CARD})).user(EMAIL)
    notes = (await through([Guard(action="redact")], "Noon.", request)).notes
    assert sorted((event, each["label"], each["count"]) for event, each in notes) == [
        ("guard", "CARD", 1),
        ("guard", "EMAIL", 2),
    ]


async def test_a_pattern_may_span_a_json_result_whose_strings_have_changed():
    patterns = {"PASSWORD": r'(?<="password": ")[^"]+', "CODE": "[A-Z]{4}"}
    request = after_a_call("{}", json.dumps({"note": "é ABCD", "password": "tide"}))
    [sent] = (await through([Guard(patterns, action="redact")], "a", request)).sent
    assert json.loads(sent.messages[-1].parts[0].content) == {
        "note": "é [CODE]",
        "password": "[PASSWORD]",
    }


@pytest.mark.parametrize(
    ("check", "sent", "received"),
    [("request", "[EMAIL]", EMAIL), ("answer", EMAIL, "[EMAIL]"), ("both", "[EMAIL]", "[EMAIL]")],
)
async def test_check_chooses_the_direction(check, sent, received):
    result = await through([Guard(action="redact", check=check)], EMAIL, PLACES["turn"])
    assert (text_sent(result), result.done.text) == (sent, received)


async def test_the_file_that_was_checked_is_the_one_that_is_sent(tmp_path):
    (path := tmp_path / "notes.txt").write_text("Noon.")
    [sent] = (await through([Guard()], "a", Request("m").user(TextFile.from_path(path)))).sent
    path.write_text(EMAIL)
    assert "Noon." in str(sent.to_wire("chat"))


async def test_texts_to_embed_are_checked():
    with pytest.raises(RejectedError, match="EMAIL"):
        await Client(FakeService(), layers=[Guard()]).embed("m", ["a", EMAIL])
    for layer in Guard(action="redact"), Mask():
        vendor = FakeService()
        assert len((await Client(vendor, layers=[layer]).embed("m", ["a", EMAIL])).vectors) == 2
        assert vendor.requests[0].messages[1].parts[0].text.startswith("[EMAIL")


async def find_later(text):
    await asyncio.sleep(0)
    return find_sensitive(text)


@pytest.mark.parametrize(
    "detect",
    [
        {"EMAIL": r"\S+@\S+"},
        {"EMAIL": re.compile(r"QJX\S+", re.IGNORECASE), "OTHER": r"zwv@kyq", "EMPTY": "y*"},
        lambda text: iter(find_sensitive(text)),
        find_later,
        lambda text: find_later(text),
    ],
    ids=["pattern", "overlapping", "plain", "async", "returns an awaitable"],
)
async def test_each_form_of_detector_works_in_both_directions(detect):
    text = f"To {EMAIL} now"
    result = await through([Guard(detect, action="redact")], text, Request("m").user(text))
    assert text_sent(result) == result.done.text == "To [EMAIL] now"


@pytest.mark.parametrize(
    "pattern", [r"(?i)(b)\1+", r"(?x) b+  # Letters.", r"(?m)^b+$", r"(?<=\n)b+"]
)
async def test_a_long_text_has_the_matches_that_one_search_would_find(pattern):
    text = "".join(f"{'a' * gap}\n{'b' * size}\n" for gap, size in [(32760, 20), (70000, 40000)])
    guard = Guard({"B": pattern}, action="redact", check="request")
    result = await through([guard], "a", Request("m").user(text))
    assert text_sent(result) == re.sub("b+", "[B]", text)


def quoting(text):
    raise ValueError(f"Cannot read {text}")


async def overloaded(text):
    raise RateLimitedError(f"Cannot read {text}")


@pytest.mark.parametrize("make", [Guard, Mask, lambda detect: Guard(detect, check="answer")])
@pytest.mark.parametrize(
    "detect", [quoting, overloaded, lambda text: None, lambda text: [(0, 999, "A")]]
)
async def test_a_failing_detector_fails_the_call_for_good(make, detect):
    spare = FakeService("Spare.")
    layers = [Fallback(spare), Retry(backoff=0), make(detect)]
    result = await through(layers, lambda request: EMAIL, PLACES["turn"])
    assert (result.error.reason, result.error.retryable) == ("detector_failed", False)
    assert (result.events, result.notes, spare.requests) == ([], [], [])
    assert len(result.sent) == result.error.sent
    assert "Cannot read" not in result.traceback


async def test_a_detector_that_fails_on_a_servers_message_does_not_let_it_out():
    script = ["a", ServerError(server_message=EMAIL)]
    result = await through([Guard(quoting, check="answer")], script)
    assert result.error.reason == "detector_failed"
    assert result.error.__context__.server_message is None


@pytest.mark.parametrize("make", [lambda d: Guard(d, action="redact", check="request"), Mask])
async def test_text_of_earlier_turns_is_not_scanned_again(make):
    scanned = []

    async def detect(text):
        scanned.append(text)
        return find_sensitive(text)

    client = Client(FakeService(lambda request: "Noon."), layers=[make(detect)])
    await client.complete(request := after_a_call("{}", ESCAPED))
    scanned.clear()
    await client.complete(request.user("And low tide?"))
    assert scanned == ["And low tide?"]


async def test_the_memory_of_scanned_texts_is_bounded():
    scanned = []

    async def detect(text):
        scanned.append(text[0])
        return [(at, at + 1, "A") for at in range(1, len(text))]

    client = Client(FakeService(lambda request: ""), layers=[Guard(detect, action="redact")])
    for letter in "aabcda":
        await client.complete(Request("m").user(letter * 13_000))
    assert scanned == list("abcda")


@pytest.mark.parametrize("layer", [Guard(action="redact"), Mask()], ids=repr)
async def test_a_request_that_is_too_large_for_the_event_loop_is_rewritten_whole(layer):
    request = Request("m").user(*(f"{n}: u{n}@example.com" for n in range(2100)))
    result = await through([layer], "Noon.", request)
    assert "@" not in result.sent[0].to_json() and result.notes[0][1]["count"] == 2100


async def test_other_calls_go_on_while_a_plain_detector_works():
    began, finish = threading.Event(), threading.Event()

    def detect(text):
        if text == "slow":
            began.set()
            assert finish.wait(30)
        return []

    client = Client(FakeService(lambda request: "Noon."), layers=[Guard(detect)])
    slow = asyncio.create_task(client.complete(Request("m").user("slow")))
    await asyncio.to_thread(began.wait, 30)
    assert (await client.complete(REQUEST)).text == "Noon." and not slow.done()
    finish.set()
    await slow


@pytest.mark.parametrize("make", [Guard, Mask])
async def test_the_layers_keep_the_rules(make):
    await check_layer(make, request=PLACES["turn"] if make is Mask else REQUEST, unchanged=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Guard(action="drop"),
        lambda: Guard(check="reply"),
        lambda: Guard(hold=0),
        lambda: Guard("a+"),
        lambda: Guard({}),
        lambda: Guard({"A": "("}),
        lambda: Guard({"A": b"a"}),
        lambda: Guard({1: "a"}),
        lambda: Mask(secret=" "),
        lambda: Mask(secret=7),
    ],
)
def test_a_senseless_setting_is_refused(make):
    with pytest.raises(ConfigError):
        make()
