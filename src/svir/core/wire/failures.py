"""A server's error, in whatever shape it came, as an error of the right kind."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from svir.core import errors
from svir.core.errors import Error, ErrorKind
from svir.core.wire.surrogates import repair_surrogates
from svir.core.wire.waits import retry_after

ERROR_BODY_BYTES = 64 * 1024

_NO_CREDIT = frozenset({
    "insufficient_quota", "insufficient_credits", "insufficient_balance", "billing_error",
    "billing_hard_limit_reached", "billing_not_active", "credit_balance_exhausted",
    "exceeded_current_quota_error", "enforced_spend_limit_reached", "contract_spend_limit_reached",
})  # fmt: skip
_BLOCKED = frozenset({
    "content_filter", "content_policy_violation", "responsibleaipolicyviolation",
    "data_inspection_failed",
})  # fmt: skip
_RATE_LIMIT_CODE = re.compile(r"rate_?limit|too_many_requests|resource_exhausted")
_OVERFLOW_CODE = re.compile(
    r"context_(length|window)_exceeded|exceed_context_size|too_many_prompt_tokens"
)
_OVERFLOW_WORDING = re.compile(
    r"maximum (context|prompt) length|maximum model length|(prompt|input) is too long"
    r"|exceed(s|ed|ing)?\b.{0,40}\bcontext (size|length|window|limit)"
    r"|context (size|length|window)\b.{0,20}\bexceeded|(longer|greater) than .{0,20}context"
    r"|input (length|token count|tokens)\b.{0,40}\bexceed|reduce the length of the messages"
    r"|prompt has \d+ tokens.{0,40}\bat most|exceeded model token limit",
    re.IGNORECASE,
)
# For errors inside a stream, which have a type in place of a status.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400, "invalid_prompt": 400, "authentication_error": 401,
    "permission_error": 403, "not_found_error": 404, "request_too_large": 413,
}  # fmt: skip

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

    @property
    def message(self) -> str:
        return repair_surrogates(" ".join(dict.fromkeys(self.messages)))

    def gather(self, node: object, depth: int = 6) -> None:
        if isinstance(node, str) and node.strip():
            self.messages.append(node.strip())
        elif isinstance(node, list) and depth:
            for item in node[:8]:
                self.gather(item, depth - 1)
        elif isinstance(node, dict) and depth:
            self._gather_object(node, depth - 1)

    def _gather_object(self, node: dict[str, object], depth: int) -> None:
        for key in ("code", "error_code", "type", "status", "status_code"):
            value = node.get(key)
            if isinstance(value, int | str) and re.fullmatch(r"[45]\d\d", str(value)):
                self.status = self.status or int(value)
            elif isinstance(value, int | str) and value not in ("", "error"):
                self.codes.append(repair_surrogates(str(value)))
        for key in (
            "message",
            "msg",
            "error",
            "detail",
            "details",
            "innererror",
            "metadata",
            "raw",
        ):
            self.gather(node.get(key), depth)
        field = node.get("param") or node.get("loc")
        if isinstance(field, list):
            field = ".".join(name for name in field if isinstance(name, str))
        if isinstance(field, str) and not any(field in each for each in self.messages):
            self.messages.append(f"(in {field})")


def error_for_status(status: int, headers: Mapping[str, str], body: bytes) -> Error:
    error_body = _parse_error_body(body)
    kind = _kind(status, error_body)
    error = _error(kind, error_body, f"HTTP {status}", status)
    error.retry_after = retry_after(headers)
    if kind is errors.RateLimitedError and status == 413:
        error.retryable = False  # It is larger than the whole limit, so it will never fit.
    return error


def error_in_stream(body: object) -> Error:
    """The error for one that came after a 200, as bytes or as parsed JSON."""
    error_body = _parse_error_body(body)
    types = (_STATUS_OF_TYPE.get(code) for code in error_body.codes)
    status = error_body.status or next(filter(None, types), 500)
    kind = _kind(status, error_body)
    if kind in (errors.AuthenticationError, errors.BadRequestError, errors.TimedOutError):
        kind = errors.ServerError
    error = _error(kind, error_body, "an error inside the response", error_body.status)
    if status == 413 or (kind.kind is ErrorKind.SERVER and status < 500):
        error.retryable = False
    return error


def _parse_error_body(body: object) -> _ErrorBody:
    error_body = _ErrorBody()
    if not isinstance(body, bytes | bytearray):
        error_body.gather(body)
        return error_body
    text = body[:ERROR_BODY_BYTES].decode("utf-8-sig", "replace")
    try:
        error_body.gather(json.loads(text))
    except (ValueError, RecursionError):
        error_body.gather(re.sub(r"<[^<>]*>", " ", text) if text.lstrip()[:1] == "<" else text)
    if not error_body.messages and text.lstrip()[:1] != "<":
        error_body.gather(text)
    return error_body


def _kind(status: int, error_body: _ErrorBody) -> type[Error]:
    codes = [code.lower() for code in error_body.codes]
    if status < 400:
        return errors.ProtocolError
    if status == 402 or not _NO_CREDIT.isdisjoint(codes):
        return errors.QuotaExhaustedError
    if 429 in (status, error_body.status) or any(map(_RATE_LIMIT_CODE.search, codes)):
        return errors.RateLimitedError
    if status in (401, 403):
        return errors.AuthenticationError
    if any(map(_OVERFLOW_CODE.search, codes)) or _OVERFLOW_WORDING.search(error_body.message):
        return errors.ContextOverflowError
    if not _BLOCKED.isdisjoint(codes):
        return errors.ContentFilterError
    if status in (408, 504):
        return errors.TimedOutError
    return errors.ServerError if status >= 500 else errors.BadRequestError


def _error(kind: type[Error], error_body: _ErrorBody, where: str, status: int | None) -> Error:
    numeric = str(error_body.status) if error_body.status else None
    return kind(
        f"{_ADVICE[kind]} ({where}).",
        status=status,
        code=error_body.codes[0] if error_body.codes else numeric,
        server_message=error_body.message or None,
    )
