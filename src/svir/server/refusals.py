"""What a caller is told of an error. Nothing here may show an upstream's URL or a credential."""

import math
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from svir.core.errors import Error, ErrorKind, RejectedError
from svir.core.wire.serve.writer import Failure

_LONGEST_USEFUL_WAIT = 120  # SDKs ignore a longer Retry-After, and retry at once.
_URL = re.compile(r"\b[a-z][a-z0-9+.-]{0,15}://[^\s\"'<>]*", re.IGNORECASE)
_UPSTREAM = {
    ErrorKind.AUTHENTICATION: "The model's provider refused the gateway's own credential.",
    ErrorKind.QUOTA_EXHAUSTED: "The model's provider refused the gateway's own account.",
    ErrorKind.TRANSPORT: "The gateway could not reach the model's provider.",
    ErrorKind.TRUNCATED_STREAM: "The model's answer broke off before its end.",
    ErrorKind.RESPONSE_LIMIT: "The model's answer is over one of the gateway's limits.",
}
OVERLOADED = "overloaded_error"
_UNAVAILABLE = ("circuit_open", "store_unavailable")


class Refusal(Exception):
    """A reply that is not an answer. `may_retry` is false for what another try cannot change."""

    def __init__(
        self,
        failure: Failure,
        *,
        retry_after: float | None = None,
        may_retry: bool = False,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.failure = failure
        self.retry_after = retry_after if retry_after and math.isfinite(retry_after) else None
        self.may_retry = (
            may_retry if self.retry_after is None else self.retry_after <= _LONGEST_USEFUL_WAIT
        )
        self._headers = headers or {}

    def headers(self, *, was_retried: bool) -> dict[str, str]:
        headers = dict(self._headers)
        if was_retried or not self.may_retry:
            headers["x-should-retry"] = "false"
        if self.retry_after is not None:
            headers["retry-after"] = str(max(math.ceil(self.retry_after), 0))
        if self.failure.status == 401:
            headers["www-authenticate"] = "Bearer"
        return headers


def refusal(status: int, message: str, code: str | None = None) -> Refusal:
    return Refusal(Failure(status=status, message=message, code=code))


def unavailable(what: str, code: str) -> Refusal:
    """For a passing fault in something that the gateway depends on."""
    message = f"The gateway cannot {what} for now. Try again."
    return Refusal(Failure(status=503, message=message, code=code), may_retry=True)


def unknown_model(model: str) -> Refusal:
    """The same words as a Router's, so that a denied model looks like an unknown one."""
    message = f"There is no route for the model {model[:100]!r}. Check its name."
    return refusal_for(RejectedError(message, reason="no_route"))


def refusal_for(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, MemoryError):
        return unavailable("hold this request", "overloaded")
    if not isinstance(error, Error) or error.kind is ErrorKind.CONFIG:
        return refusal(500, "The gateway failed. Its log has the cause.", "internal_error")
    status, message, code = _rejection(error) if isinstance(error, RejectedError) else _cause(error)
    failure = Failure(status=status, message=message, code=code)
    if getattr(error, "reason", None) == "queue_full":
        return Refusal(failure, retry_after=error.retry_after or 1)
    may_retry = (error.retryable or status == 503) and not error.started
    waits = may_retry or isinstance(error, RejectedError)
    return Refusal(failure, retry_after=error.retry_after if waits else None, may_retry=may_retry)


def _rejection(error: RejectedError) -> tuple[int, str, str | None]:
    if error.reason in _UNAVAILABLE:
        return 503, "This service is unavailable for now. Try again later.", error.reason
    if error.reason == "no_route":
        return 404, _said(error), "model_not_found"
    waiting_helps = error.retry_after is not None or error.reason == "queue_full"
    return 429 if waiting_helps else 403, _said(error), error.reason


def _cause(error: Error) -> tuple[int, str, str | None]:
    kind = error.kind
    if kind is ErrorKind.CONTEXT_OVERFLOW:  # Agents look for this code or these words.
        said = _said(error)
        message = said if "prompt is too long" in said else f"prompt is too long: {said}"
        return 400, message, "context_length_exceeded"
    if kind is ErrorKind.RATE_LIMITED:  # The vendor's own words may name the company's account.
        said = "was reached. Try again later" if error.retryable else "is below this request's size"
        return 429, f"The model's rate limit {said}.", "rate_limit_exceeded"
    if kind is ErrorKind.CONTENT_FILTER:
        return 400, _said(error), "content_filter"
    if kind is ErrorKind.BAD_REQUEST or (kind is ErrorKind.SERVER and error.status in (400, 422)):
        status = error.status if error.status in (404, 413) else 400
        return status, _said(error), error.code and _URL.sub("", error.code)[:100]
    unsendable = kind is ErrorKind.UNSUPPORTED and not (
        error.started or (error.sent and error.endpoint)
    )
    if unsendable or kind in (ErrorKind.INVALID_DATA, ErrorKind.ATTACHMENT):
        return 400, _said(error), kind.value
    if kind is ErrorKind.TIMEOUT:
        return 504, "The model did not answer in time.", kind.value
    if kind is ErrorKind.CLOSED:
        return 503, "The gateway is shutting down. Try again.", kind.value
    if kind is ErrorKind.SERVER and (error.status == 529 or "overloaded" in (error.code or "")):
        return 503, "The model is overloaded. Try again later.", OVERLOADED
    return 502, _UPSTREAM.get(kind, "The model's provider failed."), "upstream_error"


def _said(error: Error) -> str:
    text = _URL.sub("[url]", (error.server_message or str(error))[:2000])
    if host := urlsplit(error.endpoint or "").hostname:
        text = re.sub(rf"(?<![\w.-]){re.escape(host)}(:\d+)?(?![\w-])", "[host]", text, flags=re.I)
    return text.encode(errors="replace").decode()
