"""Guard on real providers' replies, which have shapes that no script thinks of."""

import re
from collections import Counter

import pytest

from svir import Completion, Reasoning, Text
from svir.layers import Guard
from tests.support import body_of, read, recorded

CASES = [case for case in recorded("replies") + recorded("clouds") if case["status"] == 200]
pytestmark = pytest.mark.skipif(not CASES, reason="The recordings are not here.")


def text_of(events, kind):
    return "".join(each.text for each in events if isinstance(each, kind))


async def test_a_word_of_a_real_answer_is_gone_from_all_of_it_and_nothing_else_changes():
    checked = 0
    for case in CASES[::5]:
        options = {name: case[name] for name in ("api", "headers", "cut") if name in case}
        events, done = await read(body_of(case), **options)
        if not isinstance(done, Completion):
            continue
        said = f"{done.text} {text_of(done.parts, Reasoning)}"
        for word, _ in Counter(re.findall(r"\b[A-Z][a-z]{5,}\b", said)).most_common(1):
            layers = [Guard({"W": word}, action="redact", check="answer")]
            got, got_done = await read(body_of(case), layers=layers, **options)
            assert word not in "".join(each.to_json() for each in [*got, got_done])
            for kind in Text, Reasoning:
                assert text_of(got, kind) == text_of(events, kind).replace(word, "[W]")
                assert text_of(got_done.parts, kind) == text_of(done.parts, kind).replace(
                    word, "[W]"
                )
            checked += 1
    assert checked > 25
