"""Programs written for a release keep working, and what they stored keeps opening."""

import pkgutil

import pytest

from tests.release import snapshot
from tests.release.values import VALUES

BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.mark.parametrize(
    ("path", "then"),
    [
        pytest.param(path, then, id=f"{release}-{path}")
        for release in VALUES
        for path, then in snapshot.rows(release, "signatures")
    ],
)
def test_a_released_name_takes_what_it_took(path, then):
    then, now = dict(then), snapshot.describe(pkgutil.resolve_name(path))
    old, new = then.pop("parameters", []), now.pop("parameters", [])
    assert then.items() <= now.items()
    positional = [each for each in old if each[1] in BY_POSITION]
    assert new[: len(positional)] == positional
    assert [each for each in old if each not in new] == []
    assert [each for each in new if each not in old and each[2] == "required"] == []


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        pytest.param(value, stored, id=f"{release}-{type(value).__name__}")
        for release, values in VALUES.items()
        for value, stored in zip(values(), snapshot.rows(release, "values"), strict=True)
    ],
)
def test_what_a_release_stored_opens_whole_and_is_stored_alike(value, stored):
    opened = snapshot.unpickled(stored["pickle"])
    assert snapshot.contents(opened) == snapshot.contents(value)
    if stored["json"] is not None:
        assert snapshot.contents(type(value).from_json(stored["json"])) == snapshot.contents(value)
        assert value.to_json() == opened.to_json() == stored["json"]
