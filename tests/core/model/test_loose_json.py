import json
from dataclasses import dataclass, field

import pytest

from svir import Completion, InvalidDataError, Native, Opaque, Text, ToolCall


@dataclass
class Stop:
    minutes: int


@dataclass
class Booking:
    pier: str
    seats: int = 1
    paid: bool = False
    stops: list[Stop] = field(default_factory=list)


def arguments(text):
    return ToolCall(id="c", name="book", arguments=text).parse(Booking)


@pytest.mark.parametrize(
    ("text", "booking"),
    [
        ('{"pier": "7", "seats": "4", "paid": "true"}', Booking("7", 4, True)),
        ('{"pier": "A", "seats": 4.0, "paid": "False"}', Booking("A", 4)),
        ('{"pier": "A", "seats": null, "stops": null}', Booking("A")),
        ('{"pier": "A", "stops": "[{\\"minutes\\": \\"5\\"}]"}', Booking("A", stops=[Stop(5)])),
        (json.dumps('{"pier": "A"}'), Booking("A")),
        ('```json\n{"pier": "A"}\n```', Booking("A")),
        ('{"pier": "A\nB"}', Booking("A\nB")),
        ("{'pier': 'A', 'paid': True}", Booking("A", paid=True)),
        ('{"pier": "A", "paid": true,}', Booking("A", paid=True)),
        ('{}{"pier": "A"}', Booking("A")),
    ],
)
def test_arguments_are_read_as_models_write_them(text, booking):
    assert arguments(text) == booking


@pytest.mark.parametrize(
    "text",
    [
        '{"pier": "A',
        '{"pier": "A"}{"pier": "B"}',
        '{"pier": "the "old" one"}',
        '{"pier": "A" "B"}',
        '{"pier": null}',
        '{"pier": "A", "seats": "many"}',
        '{"pier": "A", "seats": 1.5}',
        "{'pier': __import__('os').name}",
        "[" * 100_000,
    ],
    ids=lambda text: text[:30],
)
def test_nothing_is_guessed(text):
    with pytest.raises(InvalidDataError):
        arguments(text)


COMMENTARY = Opaque(api="responses", provider="openai", data={"phase": "commentary"})


@pytest.mark.parametrize(
    "parts",
    [
        ['\ufeff{"minutes": 5}'],
        ['Here it is:\r\n```json\r\n{"minutes": 5}\r\n```\r\nAnything else?'],
        [Text("Looking.", opaque=COMMENTARY), '{"minutes": 5}'],
        ["Searching.", Native("messages", {"type": "server_tool_use"}), '{"minutes"', ": 5}"],
    ],
)
def test_an_answer_is_parsed_without_what_surrounds_it(parts):
    assert Completion(parts=parts, finish="stop").parse(Stop) == Stop(5)
