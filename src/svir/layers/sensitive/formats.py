"""The default detector: sensitive values that can be recognised by their format alone."""

import re
from collections.abc import Iterator

from svir.layers.sensitive.searching import Match, merged, search_all


def find_sensitive(text: str) -> list[tuple[int, int, str]]:
    """Return `(start, end, label)` for each sensitive value in a text, in order.

    The labels are `EMAIL`, `CARD`, `IBAN`, `PRIVATE_KEY` and `API_KEY`. Cards and IBANs need a
    valid checksum, and a card needs a known issuer's prefix and length. This is the default
    detector of Guard and Mask. Names and addresses need a model, so it does not find them.
    """
    finders = _emails, _cards, _ibans, _private_keys, _api_keys
    return merged([match for find in finders for match in find(text)])


# In text that is JSON or source code, a value may follow an escape such as \n.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"

# E-mail addresses

# Latin, Greek and Cyrillic. Scripts without spaces are left out, or a sentence would be an address.
_LETTERS = "A-Za-zÀ-ÖØ-öø-\u024f\u0370-\u052f\u1e00-\u1eff"
_DOMAIN = re.compile(
    rf"@(?![1-4]x\.(?:png|jpe?g|gif|webp|svg)\b)(?:[{_LETTERS}0-9-]{{1,63}}+\.){{1,10}}"
    rf"(?:xn--[a-z0-9-]{{1,59}}|[{_LETTERS}]{{2,63}})"
)
_REVERSED_MAILBOX = re.compile(rf"[{_LETTERS}0-9._%+'-]*[{_LETTERS}0-9_]")
_LONGEST_MAILBOX = 64


def _emails(text: str) -> Iterator[Match]:
    """Find the domain first and read backwards from it, since few characters are an @."""
    for domain in search_all(_DOMAIN, text) if "@" in text else ():
        at = domain.start()
        if mailbox := _REVERSED_MAILBOX.match(text[max(at - _LONGEST_MAILBOX, 0) : at][::-1]):
            start = at - mailbox.end()
            if start + 1 < at and text[start - 1 : start + 1] in ("\\n", "\\r", "\\t"):
                start += 1
            yield start, domain.end(), "EMAIL"


# Payment cards

_DIGITS = re.compile(r"[0-9][0-9 \u00a0-]{10,}[0-9]")
_CARD = re.compile(
    rf"(?=[1-6]){_WORD_START}"
    r"(?<![A-Za-z0-9][_-])(?<![^A-Za-z.]\.)(?<!^\.)"  # Not the tail of an id, or of a float.
    r"(?=([0-9]{12,19}|[0-9]{4}([ \u00a0-])(?:[0-9]{6}\2[0-9]{4,5}"
    r"|[0-9]{4}\2[0-9]{4,5}(?:\2[0-9]{1,4}(?![0-9])){0,2})))"
)
_GOES_ON = re.compile(r"[A-Za-z0-9]|\.[0-9]|[_-][A-Za-z0-9]")
_GROUP = re.compile(r"[0-9]+")
# Each issuer's prefixes, and the lengths of its numbers.
_ISSUERS = [
    ("4", (13, 16, 19)),  # Visa
    ("5[1-5]|222[1-9]|22[3-9]|2[3-6]|27[01]|2720", (16,)),  # Mastercard
    ("3[47]", (15,)),  # American Express
    ("6011|64[4-9]|65|62", (16, 19)),  # Discover and UnionPay
    ("30[0-5]|3095|3[689]", (14, 16)),  # Diners Club
    ("35", (16,)),  # JCB
    ("1800|2131", (15,)),  # JCB's old ranges
    ("5018|5020|5038|5893|6304|6759|676[1-3]", range(12, 20)),  # Maestro
    ("220[0-4]|508|60[6-8]", (16,)),  # Mir and RuPay
]
_PREFIXES = {
    length: re.compile("|".join(prefixes for prefixes, lengths in _ISSUERS if length in lengths))
    for length in range(12, 20)
}
_DOUBLED = str.maketrans("0123456789", "0246813579")
_SHORTEST_CARD, _LONGEST_CARD = 12, 32  # In digits, and in characters with its separators.
_LONGEST_PHONE_NUMBER = 15


def _cards(text: str) -> Iterator[Match]:
    for run in search_all(_DIGITS, text):
        for group in _GROUP.finditer(text, *run.span()):
            start = group.start()
            candidate = _CARD.match(text, start, start + _LONGEST_CARD)
            if candidate and (end := _end_of_card(text, candidate)):
                yield start, end, "CARD"


def _end_of_card(text: str, candidate: re.Match[str]) -> int | None:
    """Try the longest reading first, since an expiry date or a code may follow the number."""
    start, written, separator = candidate.start(), candidate[1], candidate[2] or " "
    while len(digits := written.replace(separator, "")) >= _SHORTEST_CARD:
        if _is_card(digits) and not _GOES_ON.match(text, end := start + len(written)):
            is_phone = text[start - 1 : start] == "+" and len(digits) <= _LONGEST_PHONE_NUMBER
            return None if is_phone else end
        written = written.rpartition(separator)[0]
    return None


def _is_card(digits: str) -> bool:
    if len(digits) not in _PREFIXES or not _PREFIXES[len(digits)].match(digits):
        return False
    weighted = digits[::-2] + digits[-2::-2].translate(_DOUBLED)  # Luhn's checksum.
    return (sum(weighted.encode()) - ord("0") * len(digits)) % 10 == 0


# Bank accounts

_IBAN_LENGTHS = {
    country: length
    for length, countries in {
        15: "NO",
        16: "BE",
        18: "DK FI FK FO GL NL SD",
        19: "MK SI",
        20: "AT BA EE KZ LT LU MN XK",
        21: "CH HR LI LV",
        22: "BG BH CR DE GB GE IE ME RS VA",
        23: "AE GI IL IQ OM SO TL",
        24: "AD CZ ES MD PK RO SA SE SK TN VG",
        25: "LY PT ST",
        26: "IS TR",
        27: "BI DJ FR GR IT MC MR SM",
        28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
        29: "BR EG PS QA UA",
        30: "JO KW MU YE",
        31: "MT SC",
        32: "LC",
        33: "RU",
    }.items()
    for country in countries.split()
}
_CHECK_DIGITS = re.compile(r"[0-9][0-9](?<=[A-Za-z]{2}[0-9]{2})")
_IBANS = {
    length: re.compile(
        rf"{_WORD_START}....(?:[ \u00a0-]?[A-Za-z0-9]){{{length - 4}}}(?![A-Za-z0-9])"
    )
    for length in set(_IBAN_LENGTHS.values())
}
_HEX_ID = re.compile(r"[0-9a-f]{4}[0-9]*[a-f][0-9a-f]*")


def _ibans(text: str) -> Iterator[Match]:
    for check_digits in search_all(_CHECK_DIGITS, text):
        start = check_digits.start() - 2
        length = _IBAN_LENGTHS.get(text[start : start + 2].upper())
        if length and (found := _IBANS[length].match(text, start)):
            iban = "".join(filter(str.isalnum, found[0]))
            number = int("".join([str(int(each, 36)) for each in iban[4:] + iban[:4]]))
            if number % 97 == 1 and not _HEX_ID.fullmatch(iban):
                yield start, found.end(), "IBAN"


# Keys

# A key runs to its last line, or to the end of the text, so that a streamed one is held from its
# first line. A first line that code or prose only mentions, with no key after it, matches alone.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"""(?:(?=["'`.,)]| [a-z]+ )(?!.{0,80}?[A-Za-z0-9+/]{20})"""
    r"|.*?(?:-----END [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----|\Z))",
    re.DOTALL,
)
_KEY_FORMATS = (
    r"sk-(?:proj|svcacct|admin|None|ant|or)-[\w-]{20,}",  # OpenAI, Anthropic and OpenRouter
    r"sk-(?:[A-Za-z0-9]{20}|(?=[\w-]{0,31}[A-Z])[\w-]{32})[\w-]*",  # OpenAI's older keys
    r"AIza[\w-]{35,}|ya29\.[\w.-]{30,}[\w-]|GOCSPX-[\w-]{28,}",  # Google
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}(?![A-Za-z0-9])|ABSK[A-Za-z0-9+/]{60,}=*",  # AWS
    r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{22,}|glpat-[\w-]{20,}",  # GitHub and GitLab
    r"hf_[A-Za-z0-9]{34,}|gsk_[A-Za-z0-9]{48,}|xai-[A-Za-z0-9]{60,}",  # Hugging Face, Groq, xAI
    r"xox[abprs]-[0-9][A-Za-z0-9-]{20,}|[sr]k_live_[A-Za-z0-9]{24,}",  # Slack and Stripe
)
_API_KEY = re.compile(rf"(?=[AGghrsxy]){_WORD_START}(?:{'|'.join(_KEY_FORMATS)})", re.ASCII)
# Every format above has one of these, and looking for them is many times faster than the pattern.
_KEY_HINTS = (
    "sk-", "AIza", "ya29.", "GOCSPX-", "AKIA", "ASIA", "ABIA", "ACCA", "ABSK", "ghp_", "gho_",
    "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "hf_", "gsk_", "xai-", "xox", "k_live_",
)  # fmt: skip
# The secret half of an AWS key has no prefix, so it is known only by the name before it.
_AWS_SECRET = re.compile(
    r"""(?:access_key|ACCESS_KEY|AccessKey)(?i:(?<=secret.{9})|(?<=secret_.{10}))[\\"' :=]{1,10}"""
    r"([A-Za-z0-9+/]{40})(?![A-Za-z0-9+/])"
)
_AWS_SECRET_HINTS = ("t_access_key", "T_ACCESS_KEY", "tAccessKey")


def _private_keys(text: str) -> Iterator[Match]:
    for key in search_all(_PRIVATE_KEY, text) if "PRIVATE KEY" in text else ():
        yield *key.span(), "PRIVATE_KEY"


def _api_keys(text: str) -> Iterator[Match]:
    if any(hint in text for hint in _KEY_HINTS):
        for key in search_all(_API_KEY, text):
            yield *key.span(), "API_KEY"
    if any(hint in text for hint in _AWS_SECRET_HINTS):
        for key in search_all(_AWS_SECRET, text):
            yield *key.span(1), "API_KEY"
