import pytest

import svir
from svir import (
    Completion,
    ConfigError,
    Image,
    InvalidDataError,
    Limits,
    Message,
    Reasoning,
    Request,
    Text,
    Timing,
    ToolCall,
    Usage,
)
from tests.support import answer


def test_a_request_is_immutable_and_its_methods_give_new_ones():
    stop, extra = ["END"], {"a": {"b": 1}}
    first = Request("m", stop=stop, extra=extra)
    second = first.user("hi").assistant("hello")
    stop.clear()
    extra["a"]["b"] = 2

    assert (first.messages, first.stop, first.extra) == ((), ("END",), {"a": {"b": 1}})
    assert second.messages == (Message.user("hi"), Message.assistant("hello"))
    assert hash(second) == hash(second.replace())
    with pytest.raises(AttributeError):
        first.model = "other"
    with pytest.raises(TypeError):
        first.extra["a"]["b"] = 3


def test_headers_and_context_follow_the_conversation():
    request = Request("m", context={"tenant": 1}).with_headers({"X-Team": " maps\n"})
    request = request.user("hi").replace(seed=1).with_headers({"x-b": "2"})
    assert (dict(request.headers), request.context) == (
        {"x-team": "maps", "x-b": "2"},
        {"tenant": 1},
    )


def test_the_assistants_turn_keeps_the_completions_parts():
    done = Completion(parts=[ToolCall(id="c", name="t", arguments="")], finish="tool_calls")
    assert Request("m").assistant(done).messages[0].parts == done.parts


@pytest.mark.parametrize(
    "make",
    [
        lambda: Request(" "),
        lambda: Request("m", max_tokens=0),
        lambda: Request("m", temperature=float("nan")),
        lambda: Request("m", tool_choice="any"),
        lambda: Request("m", tools=[print]),
        lambda: Request("m", messages=[{"role": "user"}]),
        lambda: Request("m", response_format={"type": "object"}),
        lambda: Request("m", extra={"a": object()}),
        lambda: Request("m").user(3),
        lambda: Request("m").with_headers({"x": "a\r\nevil: b"}),
        lambda: Request("m").with_headers({"x y": "a"}),
        lambda: Message(role="developer", parts=[]),
        lambda: Image.from_url("chart.png"),
        lambda: Limits(tool_calls=0),
    ],
)
def test_a_senseless_value_is_a_config_error_where_it_is_written(make):
    with pytest.raises(ConfigError):
        make()


def test_a_completion_has_views_of_its_parts():
    call = ToolCall(id="c", name="t", arguments="{}")
    parts = [
        Reasoning("a", source="think"),
        Text(" x"),
        Reasoning("b", source="reasoning"),
        Reasoning("c", source="think"),
        Text("y\n"),
        call,
    ]
    done = Completion(parts=parts, finish="tool_calls")
    assert (done.text, done.calls) == (" xy\n", (call,))
    assert done.reasoning == (Reasoning("ac", source="think"), Reasoning("b", source="reasoning"))


@pytest.mark.parametrize(
    ("output", "hidden", "window", "expected"),
    [(100, None, 2, 50), (100, 60, 2, 20), (1, None, 2, None), (100, None, 0.049, None)],
)
def test_tokens_per_second_counts_only_what_was_streamed(output, hidden, window, expected):
    usage = Usage(input=1, output=output, reasoning=hidden)
    done = answer(usage=usage, timing=Timing(first_token=1, last_token=1 + window))
    assert done.tokens_per_second() == expected
    assert done.replace(usage=None).tokens_per_second() is None


def test_streamed_reasoning_counts_towards_the_speed():
    done = answer(usage=Usage(input=1, output=100, reasoning=60)).replace(
        parts=[Reasoning("hm", source="reasoning")], timing=Timing(first_token=0, last_token=2)
    )
    assert done.tokens_per_second() == 50


@pytest.mark.parametrize("done", [answer("{}", finish="length"), answer("Sure!"), answer("[]")])
def test_parse_reads_only_a_whole_answer_that_fits(done):
    with pytest.raises(InvalidDataError):
        done.parse(dict)


def test_text_that_is_not_a_string_cannot_enter_a_message():
    with pytest.raises(svir.ConfigError, match="must be str"):
        svir.Message.user(svir.Text(5))
