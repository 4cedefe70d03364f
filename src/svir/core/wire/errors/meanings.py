"""What a server's error means, whatever its status. Vendors' codes and phrases are all here.

The first row that fits wins. A row fits if its `codes` match one of the error's whole, in lower
case, or its `words` are in the message, and the status is one of its `statuses` if it has any.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from svir.core import errors

_READ_AT_EACH_END = 4096
_REFUSED = (400, 401, 403, 404, 422)
# Layers that all teams share act on these, so one team must not cause one with its own text.
_OF_THE_ACCOUNT = (errors.QuotaExhaustedError, errors.AuthenticationError)


@dataclass(frozen=True, slots=True)
class Meaning:
    kind: type[errors.Error]
    codes: str = ""
    words: str = ""
    statuses: Collection[int] = ()
    retryable: bool | None = None  # If not as usual for the kind.

    def fits(self, status: int, codes: Sequence[str], message: str, sent: bytes) -> bool:
        if self.statuses and status not in self.statuses:
            return False
        if not self.codes and not self.words:
            return True
        if self.codes and any(re.fullmatch(self.codes, code) for code in codes):
            return True
        said = re.search(self.words, message, re.IGNORECASE) if self.words else None
        if said and self.kind in _OF_THE_ACCOUNT and status in (400, 404, 422):
            return said[0].encode(errors="replace") not in sent  # Or else it quotes the request.
        return said is not None


_MEANINGS = (
    Meaning(errors.ProtocolError, statuses=range(400)),
    Meaning(errors.QuotaExhaustedError, statuses=[402]),
    Meaning(
        errors.QuotaExhaustedError,
        codes=r"insufficient_(user_)?(quota|credits|balance|funds)|billing_(error|disabled|not_active)"
        r"|billing_hard_limit_reached|credit_balance_exhausted|exceeded_current_quota_error"
        r"|\w*(spend|usage)_limit_(reached|exceeded)|arrearage|budget_exceeded|accountoverdueerror"
        r"|blocked_api_access|1113|\S*requestsperday\S*|\S*tokens\w*perday\S*",
        words=r"credit balance is too low|insufficient (account )?(balance|credits?|funds)"
        r"|key limit exceeded|reached your (specified |workspace )*API usage limits"
        r"|used all available credits|(does not|doesn't) have any credits|out of credits"
        r"|(exceeded|reached) (its|your|the) (monthly )?spend(ing)? (limit|cap)"
        r"|budget has been exceeded|(credits|balance) (are|is) (depleted|insufficient)",
    ),
    # It is larger than the whole limit, so no wait will help.
    Meaning(
        errors.RateLimitedError,
        words=r"request too large for|\blimit: 0\b",
        statuses=[429],
        retryable=False,
    ),
    Meaning(errors.RateLimitedError, codes=r".*rate_?limit.*", statuses=[413], retryable=False),
    Meaning(
        errors.RateLimitedError,
        codes=r"429|.*(rate_?limit|too_many_requests|resource_exhausted|throttling).*",
    ),
    Meaning(errors.RateLimitedError, statuses=[429]),
    Meaning(
        errors.ContentFilterError,
        codes=r"content_?filter|\w*content_policy_violation|responsibleaipolicyviolation"
        r"|data_?inspection_?failed|(bio|cyber)_policy|misalignment_policy_violation|1301"
        r"|moderation_blocked|sensitivecontentdetected|prohibited_content",
    ),
    Meaning(
        errors.ContentFilterError,
        words=r"(input|prompt|content|request) was flagged|requires moderation|content exists risk"
        r"|violates (our )?usage (guidelines|polic)|content (filtering|management) policy",
        statuses=_REFUSED,
    ),
    Meaning(errors.AuthenticationError, statuses=[401, 403]),
    Meaning(
        errors.AuthenticationError,
        codes=r"api_key_(invalid|expired)|invalid_api_key|unauthenticated",
        words=r"API key (not valid|expired)|(incorrect|invalid) API key"
        r"|(organization|account) (has been|is) (disabled|suspended|deactivated)",
        statuses=[400],
    ),
    Meaning(
        errors.ContextOverflowError,
        codes=r".*(context_(length|window)_exceeded|exceed_context_size|too_many_prompt_tokens).*"
        r"|model_max_prompt_tokens_exceeded|prompt_too_long|tokens_limit_reached|1261",
        words=r"maximum (context|prompt) length|maximum model length"
        r"|(prompt|input|conversation) (is |was )?too (long|large for (the )?model)"
        r"|exceed(s|ed|ing)?\b.{0,40}\bcontext (size|length|window|limit)"
        r"|context (size|length|window)\b.{0,20}\b(exceed|overflow)"
        r"|(longer|greater) than .{0,20}context|prompt exceeds max(imum)? length"
        r"|(input|prompt) (length|token count|tokens)\b.{0,40}\b(exceed|only supports up to)"
        r"|reduce the length of the messages|prompt has \d+ tokens.{0,40}\bat most"
        r"|exceeded model token limit|range of input length|too many input tokens"
        r"|`inputs` (tokens \+ `max_new_tokens` must be|must have less than)"
        r"|exceeds the maximum (number of tokens allowed|allowed input length)"
        r"|too many tokens: (size limit|total number)|too large for model with \d+"
        # LM Studio, and then other local servers, most of which name their own setting.
        r"|context (the )?overflows|n_keep\b.{0,20}>= n_ctx|reached context length of"
        r"|\b(input|prompt|request|sequence|tokens?|length)\b.{0,80}"
        r"(exceed\w*|(larger|longer|greater|more) than|>)[^.]{0,40}"
        r"\b(max_(seq_len|num_tokens|model_len|input_len\w*|position_embeddings|total_tokens)|n_ctx"
        r"|session_len|(max(imum)?|model) (sequence|input|prompt|context) (length|size|tokens))"
        r"|prompt has [\d,]+ tokens.{0,40}\bcontext size|context (length|size|window) is only"
        r"|context (window |size )?is (full|too small)"
        r"|(does not|doesn't|cannot) fit in.{0,30}context"
        r"|(input|prompt) \(\d+ tokens\) is too (long|large)|input is too large to process"
        r"|please reduce the length of the (input|prompt)",
    ),
    Meaning(
        errors.BadRequestError,
        codes=r"invalid_(base64_)?image\w*|image_(too_\w+|parse_error|file_\w+)|empty_image_file"
        r"|unsupported_image_media_type|failed_to_download_image|data_residency_mismatch",
        retryable=False,
    ),
    Meaning(errors.TimedOutError, statuses=[408, 504]),
    Meaning(errors.ServerError, statuses=range(500, 1000)),
    Meaning(errors.ServerError, codes=r"model(streamerror|error)exception|capacity_exceeded"),
    Meaning(errors.BadRequestError),
)

# For errors inside a stream, which have a type in place of a status.
STATUS_OF_TYPE = {
    "invalid_request_error": 400, "invalid_prompt": 400, "authentication_error": 401,
    "permission_error": 403, "not_found_error": 404, "request_too_large": 413,
    "validationexception": 400,
}  # fmt: skip


def meaning_of(status: int, codes: Sequence[str], message: str, sent: bytes = b"") -> Meaning:
    if len(message) > 2 * _READ_AT_EACH_END:  # The middle of a long one quotes the request.
        message = f"{message[:_READ_AT_EACH_END]}\n{message[-_READ_AT_EACH_END:]}"
    lowered = [code[:200].lower() for code in codes]
    return next(each for each in _MEANINGS if each.fits(status, lowered, message, sent))
