"""Programs written for a release keep working, and what they stored keeps opening."""

import base64
import json
import pickle
import pkgutil

import pytest

from tests.release import snapshot

BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def rows(name):
    lines = (snapshot.FIXTURES / f"ac620da-{name}.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize("path", dict(rows("signatures")))
def test_a_released_name_takes_what_it_took(path):
    then, now = dict(rows("signatures"))[path], snapshot.describe(pkgutil.resolve_name(path))
    old, new = then.pop("parameters", []), now.pop("parameters", [])
    assert then.items() <= now.items()
    positional = [each for each in old if each[1] in BY_POSITION]
    assert new[: len(positional)] == positional
    assert [each for each in old if each not in new] == []
    assert [each for each in new if each not in old and each[2] == "required"] == []


@pytest.mark.parametrize(
    ("value", "stored"),
    list(zip(snapshot.values(), rows("values"), strict=True)),
    ids=lambda each: type(each).__name__,
)
def test_what_a_release_stored_opens_whole_and_is_stored_alike(value, stored):
    opened = pickle.loads(base64.b64decode(stored["pickle"]))
    assert snapshot.contents(opened) == snapshot.contents(value)
    if stored["json"] is not None:
        assert snapshot.contents(type(value).from_json(stored["json"])) == snapshot.contents(value)
        assert value.to_json() == opened.to_json() == stored["json"]
