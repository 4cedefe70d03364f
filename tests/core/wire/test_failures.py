import json
import time
from email.utils import formatdate
from typing import get_args

import pytest
from openai.types.responses import ResponseError

from tests.support import read, sse


def error(**fields):
    return {"error": fields}


@pytest.mark.parametrize(
    ("status", "body", "kind", "retryable"),
    [
        (400, error(message="No such model."), "bad_request", False),
        (409, "", "bad_request", False),
        (401, error(message="Your context length plan has lapsed"), "authentication", False),
        (403, "<h1>Forbidden</h1>", "authentication", False),
        (400, error(message="This organization has been disabled."), "authentication", False),
        (402, "", "quota_exhausted", False),
        (429, error(type="insufficient_quota"), "quota_exhausted", False),
        (
            429,
            error(details={"error_code": "enforced_spend_limit_reached"}),
            "quota_exhausted",
            False,
        ),
        (429, [error(message="You exceeded your quota for this minute")], "rate_limited", True),
        (400, error(code="rate_limit_exceeded"), "rate_limited", True),
        (413, error(code="rate_limit_exceeded"), "rate_limited", False),
        (408, "", "timeout", True),
        (504, "", "timeout", True),
        (529, error(type="overloaded_error"), "server", True),
        (400, error(code="context_length_exceeded"), "context_overflow", False),
        (400, {"message": "The maximum context length is 8."}, "context_overflow", False),
        (500, {"error": "the input length exceeds the context length"}, "context_overflow", False),
        (400, error(metadata={"raw": "prompt is too long: 9 > 8"}), "context_overflow", False),
        (400, error(code="x", innererror={"code": "content_filter"}), "content_filter", False),
        (301, "", "protocol", False),
    ],
)
async def test_a_status_and_its_body_give_the_kind(status, body, kind, retryable, api):
    text = body if isinstance(body, str) else json.dumps(body)
    _, found = await read(text.encode(), status=status, api=api)
    assert (found.kind, found.retryable, found.status) == (kind, retryable, status)


@pytest.mark.parametrize(
    ("complaint", "kind", "retryable"),
    [
        ({"type": "overloaded_error"}, "server", True),
        ({"code": 400}, "server", False),
        ({"type": "invalid_request_error"}, "server", False),
        ({"code": "429"}, "rate_limited", True),
        ({"type": "rate_limit_error"}, "rate_limited", True),
        ({"code": "insufficient_quota"}, "quota_exhausted", False),
        ({"message": "Your input exceeds the context window."}, "context_overflow", False),
    ],
)
async def test_an_error_inside_a_stream_has_a_kind_too(complaint, kind, retryable, api):
    _, found = await read(sse({"type": "error", "error": complaint}), api=api)
    assert (found.kind, found.retryable, found.started) == (kind, retryable, False)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": formatdate(0, usegmt=True)}, 0),
        ({"retry-after": "-1"}, 0),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
    ],
)
async def test_retry_after_is_read_in_each_of_its_forms(headers, seconds):
    assert (await read(b"", status=429, headers=headers))[1].retry_after == seconds


async def test_retry_after_may_be_a_date():
    headers = {"retry-after": formatdate(time.time() + 60, usegmt=True)}
    assert 55 < (await read(b"", status=503, headers=headers))[1].retry_after <= 60


@pytest.mark.parametrize(
    ("status", "body", "kind", "retryable"),
    [
        (400, error(message="Your credit balance is too low."), "quota_exhausted", False),
        (403, error(message="Key limit exceeded (daily limit)."), "quota_exhausted", False),
        (400, error(code="Arrearage"), "quota_exhausted", False),
        (429, error(message="Request too large for m on tokens per min"), "rate_limited", False),
        (400, [error(details=[{"reason": "API_KEY_INVALID"}])], "authentication", False),
        (400, error(message="Incorrect API key provided"), "authentication", False),
        (403, error(message="Your input was flagged."), "content_filter", False),
        (400, error(code="cyber_policy"), "content_filter", False),
        (400, error(message="Range of input length should be [1, 9]"), "context_overflow", False),
        (400, error(message="Prompt too long"), "context_overflow", False),
        (422, {"error": "`inputs` must have less than 9 tokens."}, "context_overflow", False),
        (429, error(message="Too many tokens, please wait."), "rate_limited", True),
    ],
)
async def test_an_error_is_known_by_its_meaning_whatever_its_status(status, body, kind, retryable):
    _, found = await read(json.dumps(body).encode(), status=status)
    assert (found.kind, found.retryable) == (kind, retryable)


async def test_every_failure_that_the_openai_sdk_lists_is_final_unless_it_may_pass():
    annotation = ResponseError.model_fields["code"].annotation
    codes = [code for each in (annotation, *get_args(annotation)) for code in get_args(each)]
    retried = set()
    for code in (each for each in codes if isinstance(each, str)):
        failed = {"type": "response.failed", "response": error(code=code, message="No.")}
        _, found = await read(sse(failed), api="responses")
        retried |= {code} if found.retryable else set()
    assert retried == {"server_error", "rate_limit_exceeded", "vector_store_timeout"}


@pytest.mark.parametrize(
    ("body", "headers", "seconds"),
    [
        (error(details=[{"retryDelay": "17.25s"}]), {}, 17.25),
        (error(message="Please try again in 1m2.5s. Thanks."), {}, 62.5),
        (error(message="Please try again in 250ms."), {"retry-after": "1"}, 1),
        ({}, {"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "3s"}, 3),
        ({}, {"x-ratelimit-remaining-tokens": "7", "x-ratelimit-reset-tokens": "3s"}, None),
    ],
)
async def test_the_wait_is_read_from_wherever_it_is_said(body, headers, seconds):
    _, found = await read(json.dumps(body).encode(), status=429, headers=headers)
    assert found.retry_after == seconds


async def test_a_firewalls_page_is_not_blamed_on_the_key_and_its_code_is_not_quoted():
    page = b"<html><style>p{margin:0}</style><script>var a</script><h1>One moment</h1>"
    _, found = await read(page, status=403, headers={"cf-mitigated": "challenge"})
    assert (found.kind, found.server_message) == ("protocol", "One moment")
