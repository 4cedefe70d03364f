import pickle

import pytest

import svir
from tests.support import read

CLASSES = svir.Error.__subclasses__()


def test_each_kind_has_one_public_subclass():
    assert sorted(each.kind for each in CLASSES) == sorted(svir.ErrorKind)
    assert all(getattr(svir, each.__name__) is each for each in CLASSES)


def test_only_these_kinds_are_retryable():
    retryable = {each.kind for each in CLASSES if each().retryable}
    assert retryable == {"transport", "timeout", "rate_limited", "server", "truncated_stream"}


@pytest.mark.parametrize(
    "error",
    [
        svir.RejectedError("over budget", reason="budget", retry_after=3),
        svir.TimedOutError("late", deadline="silence", started=True),
        svir.ServerError("down", status=503, retryable=False, server_message="oops"),
    ],
)
def test_errors_pickle_with_all_that_they_know(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_the_servers_message_is_quoted_bounded_and_on_one_line():
    text = str(svir.ServerError("It failed.", server_message="a\nb\x1b[2J" + "c" * 9999))
    assert text.startswith("It failed. The server said: a b")
    assert len(text) < 400 and text.isprintable()


async def test_an_error_with_a_status_has_its_response_which_is_never_shown_or_pickled():
    _, error = await read(b"{}", status=429, headers={"x-ratelimit-scope": "team-maps"})
    assert (error.response.status, error.response.headers["x-ratelimit-scope"]) == (
        429,
        "team-maps",
    )
    assert "team-maps" not in f"{error} {error!r} {pickle.dumps(error)}"
    assert pickle.loads(pickle.dumps(error)).response is svir.ServerError().response is None
