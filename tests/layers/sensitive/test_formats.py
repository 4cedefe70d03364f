import json
import random
import uuid
from datetime import UTC, datetime

import pytest

from svir.layers import find_sensitive
from tests.support.content import CARD, IBAN, corpus, private_key


def found(text):
    return [(text[start:end], label) for start, end, label in find_sensitive(text)]


def card(prefix, length):
    """The number with this prefix, then zeros, that has a valid check digit."""
    body = prefix.ljust(length - 1, "0")
    weighted = (int(digit) * (2 - place % 2) for place, digit in enumerate(reversed(body)))
    return body + str(-sum(sum(divmod(each, 10)) for each in weighted) % 10)


def test_on_labelled_texts_it_finds_every_address_and_iban_nearly_all_cards_and_nothing_else():
    names = {"EMAIL_ADDRESS": "EMAIL", "CREDIT_CARD": "CARD", "IBAN_CODE": "IBAN"}
    wanted, got = set(), set()
    for number, case in enumerate(corpus("labelled_texts")):
        spans = (each for each in case["spans"] if each["label"] in names)
        wanted |= {(number, each["start"], each["end"], names[each["label"]]) for each in spans}
        got |= {(number, *match) for match in find_sensitive(case["text"])}
    assert got <= wanted
    assert {label for *_, label in wanted - got} <= {"CARD"}
    assert len(wanted - got) <= 0.1 * sum(label == "CARD" for *_, label in wanted)


def test_floats_times_and_ids_are_not_matches():
    rng, values = random.Random(1), []
    for _ in range(700):
        moment = rng.uniform(1e9, 2e9)
        date = datetime.fromtimestamp(moment, UTC)
        values += [rng.random(), -rng.random() * 1e-7, rng.uniform(0, 1e4), rng.uniform(1e12, 9e15)]
        values += [moment, *(int(moment * scale) for scale in (1, 1e3, 1e6, 1e9))]
        values += [date.isoformat(), f"{date:%Y%m%d%H%M%S}", f"{date:%Y-%m-%d %H %M}"]
        values += [str(uuid.UUID(int=rng.getrandbits(128))), rng.randbytes(12).hex()]
        values += [f"order_{rng.randrange(10**15, 10**16)}", rng.randrange(10**18, 2 * 10**18)]
    assert found(json.dumps(values)) == found(" ".join(map(str, values))) == []


KEYS = [
    "sk-" + "aB3" * 16,
    "sk-" + "proj-" + "aB3_-x" * 26,
    "sk-" + "ant-api03-" + "aB3_-x" * 15 + "AA",
    "AI" + "za" + "Sy-_3" * 7,
    "AK" + "IA" + "Z7" * 8,
    "AS" + "IA" + "Z7" * 8,
    "gh" + "p_" + "aB3" * 12,
    "gh" + "s_" + "aB3" * 12,
    "github" + "_pat_" + "aB3_" * 20,
    "xox" + "b-" + "12-aB" * 8,
]
ADDRESSES = ["ann@example.com", "a.b+c_d@mail.example.co.uk", "o'neil@x.ie", "josé@müller.de"]
CARDS = [
    *(card("4", length) for length in (13, 16, 19)),
    *(card(prefix, 16) for prefix in ("51", "2221", "2720", "6011", "65", "3530", "62")),
    *(card("37", 15), card("36", 14), card("1800", 15), card("5018", 12)),
    *("4111 1111 1111 1111", "4111-1111-1111-1111", "3782 822463 10005", "4222 2222 22222"),
]
IBANS = [IBAN, IBAN.lower(), "GB82 WEST 1234 5698 7654 32", "NO93 8601 1117 947"]
VALUES = {"API_KEY": KEYS, "EMAIL": ADDRESSES, "CARD": CARDS, "IBAN": IBANS}


@pytest.mark.parametrize("label", VALUES)
def test_a_value_is_found_exactly_whatever_stands_around_it(label):
    frames = (
        "{}",
        "It is {}.",
        "('{}')",
        "a,{},b",
        "x={}\r\n",
        r'"a\n{}\n"',
        "请用{}谢谢",
        "{} 12/27",
    )
    for value in VALUES[label]:
        for frame in frames:
            assert found(frame.format(value)) == [(value, label)], frame


@pytest.mark.parametrize(
    "text",
    [
        CARD[:-1] + "2",
        card("9", 16),
        card("4", 15),
        f"0.{CARD} .{CARD} {CARD}.5 x{CARD} {CARD}1111",
        "+" + card("49", 13),
        IBAN[:-1] + "1",
        IBAN + "0",
        "icon@2x.png left-pad@1.3.0 @pytest.mark.slow\n+@app.route root@localhost",
        "a task-" + "a" * 30 + " and sk-learn-is-a-library-for-machine-learning",
    ],
)
def test_what_only_looks_like_a_value_is_not_found(text):
    assert found(text) == []


def test_cards_are_found_among_other_numbers():
    spaced = "4111 1111 1111 1111"
    assert found(f"2024 {spaced} {spaced} 123") == [(spaced, "CARD")] * 2


def test_the_secret_half_of_an_aws_key_is_found_by_its_name():
    secret = "aB3/" * 10
    for frame in (
        "aws_secret_access_key = {}",
        "AWS_SECRET_ACCESS_KEY={}",
        '"SecretAccessKey": "{}"',
    ):
        assert found(frame.format(secret)) == [(secret, "API_KEY")]
    assert found(secret) == []


def test_a_private_key_runs_to_its_last_line_or_to_the_end_of_the_text():
    key = private_key()
    assert found(f"a\n{key}\nb") == [(key, "PRIVATE_KEY")]
    assert found(json.dumps([key, "b"])) == [(json.dumps(key)[1:-1], "PRIVATE_KEY")]
    assert found(f"a {key[:300]}") == [(key[:300], "PRIVATE_KEY")]
    as_a_list = json.dumps(key.splitlines())
    assert found(as_a_list) == [(as_a_list[2:-2], "PRIVATE_KEY")]


def test_code_that_mentions_a_keys_first_line_keeps_the_rest_of_its_text():
    first = private_key().splitlines()[0]
    assert found(f'if line == "{first}":\n    return True') == [(first, "PRIVATE_KEY")]


def test_a_long_text_gives_the_same_matches_as_its_pieces():
    values = [*KEYS, *ADDRESSES, *CARDS, *IBANS, private_key(600)]
    text = "".join(f"{'tide, ' * (37 * n)}{value}; " for n, value in enumerate(values))
    assert [value for value, _ in found(text)] == values
