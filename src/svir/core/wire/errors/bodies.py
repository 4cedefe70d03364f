"""A server's error, in whatever shape it came, as an error of the right kind."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from svir.core import errors
from svir.core.errors import Error, ErrorKind
from svir.core.wire.common.surrogates import repair_surrogates
from svir.core.wire.errors.meanings import STATUS_OF_TYPE, Meaning, meaning_of
from svir.core.wire.errors.waits import duration, retry_after, seconds_until_reset

ERROR_BODY_BYTES = 64 * 1024

_MOST_MESSAGES = 64

_A_PAGE = ", and a web page, so the answer may be from a proxy or a firewall"
_CODES = ("code", "error_code", "type", "status", "status_code", "reason", "quotaId")
_NESTED = (
    "message",
    "Message",
    "msg",
    "error",
    "detail",
    "details",
    "innererror",
    "metadata",
    "raw",
    "violations",
)
_MARKUP = re.compile(r"<(style|script)\b.*?(</\1>|$)|<[^<>]*>", re.DOTALL | re.IGNORECASE)
_TRY_AGAIN = re.compile(r"(?:try again|retry) (?:in|after) ((?:[\d.]{1,12} ?(?:ms|[smh]))+)")

_ADVICE: dict[type[Error], str] = {
    errors.ProtocolError: "The URL does not answer as this API. Redirects are never followed, so "
    "give the API's own base URL",
    errors.QuotaExhaustedError: "The account has no credit left. Add some, or use another",
    errors.RateLimitedError: "The server's rate limit was reached. Wait, or send less",
    errors.AuthenticationError: "The server refused the credential. Check the key and its rights",
    errors.ContextOverflowError: "The conversation does not fit in the model's context. Shorten "
    "it, or lower max_tokens",
    errors.ContentFilterError: "The provider's filter blocked the prompt. Change it",
    errors.TimedOutError: "The server or a gateway gave up waiting. Try again",
    errors.ServerError: "The server failed. Try again later",
    errors.BadRequestError: "The server refused the request. Check the URL, the model's name and "
    "the settings",
}


@dataclass
class _ErrorBody:
    messages: list[str] = field(default_factory=list)
    codes: list[str] = field(default_factory=list)
    status: int | None = None
    delay: str | None = None
    is_a_page: bool = False

    @property
    def message(self) -> str:
        return repair_surrogates(" ".join(dict.fromkeys(self.messages))[:ERROR_BODY_BYTES])

    def meaning(self, status: int, sent: bytes = b"") -> Meaning:
        return meaning_of(status, [*self.codes, str(self.status)], self.message, sent)

    def gather(self, node: object, depth: int = 6) -> None:
        if len(self.messages) + len(self.codes) >= _MOST_MESSAGES:
            return
        if isinstance(node, str) and node.strip():
            self.messages.append(node.strip()[:ERROR_BODY_BYTES])
        elif isinstance(node, list) and depth:
            for item in node[:8]:
                self.gather(item, depth - 1)
        elif isinstance(node, dict) and depth:
            self._gather_object(node, depth - 1)

    def _gather_object(self, node: dict[str, object], depth: int) -> None:
        for key in _CODES:
            value = node.get(key)
            if isinstance(value, int | str) and re.fullmatch(r"[45]\d\d", str(value)):
                self.status = self.status or int(value)
            elif isinstance(value, int | str) and value not in ("", "error"):
                self.codes.append(repair_surrogates(str(value)))
        if isinstance(delay := node.get("retryDelay"), str):
            self.delay = delay
        for key in _NESTED:
            self.gather(node.get(key), depth)
        field = node.get("param") or node.get("loc")
        if isinstance(field, list):
            field = ".".join(name for name in field if isinstance(name, str))
        if isinstance(field, str) and not any(field in each for each in self.messages):
            self.messages.append(f"(in {field})")


def error_for_status(
    status: int, headers: Mapping[str, str], body: bytes, sent: bytes = b""
) -> Error:
    """Make the error for a reply that is not a success. `sent` is the request's body."""
    error_body = _parse_error_body(body)
    if named := headers.get("x-amzn-errortype"):
        error_body.codes.insert(0, named.partition(":")[0])
    meaning = error_body.meaning(status, sent)
    if status == 403 and "challenge" in headers.get("cf-mitigated", ""):  # No key was looked at.
        meaning = Meaning(errors.ProtocolError)
    where = f"HTTP {status}" + (_A_PAGE if error_body.is_a_page else "")
    error = _error(meaning, error_body, where, status)
    if (asked := retry_after(headers)) is not None:
        error.retry_after = asked
    elif error.retry_after is None and error.kind is ErrorKind.RATE_LIMITED:
        error.retry_after = seconds_until_reset(headers)
    return error


def error_in_stream(body: object) -> Error:
    """The error for one that came after a 200, as bytes or as parsed JSON."""
    error_body = _parse_error_body(body)
    types = (STATUS_OF_TYPE.get(code.lower()) for code in error_body.codes)
    status = error_body.status or next(filter(None, types), 500)
    meaning = error_body.meaning(status)
    if meaning.kind in (errors.AuthenticationError, errors.BadRequestError, errors.TimedOutError):
        meaning = Meaning(errors.ServerError, retryable=meaning.retryable)
    error = _error(meaning, error_body, "an error inside the response", error_body.status)
    if status == 413 or (error.kind is ErrorKind.SERVER and status < 500):
        error.retryable = False
    return error


def _parse_error_body(body: object) -> _ErrorBody:
    error_body = _ErrorBody()
    if not isinstance(body, bytes | bytearray):
        error_body.gather(body)
        return error_body
    text = body[:ERROR_BODY_BYTES].decode("utf-8-sig", "replace")
    if text.lstrip().startswith("<"):
        error_body.is_a_page = True
        error_body.gather(_MARKUP.sub(" ", text))
        return error_body
    with suppress(ValueError, RecursionError):
        error_body.gather(json.loads(text))
    if not error_body.messages:
        error_body.gather(text)
    return error_body


def _error(meaning: Meaning, error_body: _ErrorBody, where: str, status: int | None) -> Error:
    numeric = str(error_body.status) if error_body.status else None
    error = meaning.kind(
        f"{_ADVICE[meaning.kind]} ({where}).",
        status=status,
        code=error_body.codes[0] if error_body.codes else numeric,
        server_message=error_body.message or None,
    )
    if meaning.retryable is not None:
        error.retryable = meaning.retryable
    if error.retryable:
        said = _TRY_AGAIN.search(error_body.message) if error.kind == "rate_limited" else None
        seconds = duration(error_body.delay or (said[1].replace(" ", "") if said else ""))
        error.retry_after = seconds if seconds and seconds > 0 else None
    return error
