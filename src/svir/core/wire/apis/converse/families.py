"""What each maker's models take through Converse, known by the model's id."""

import re
from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True, kw_only=True)
class Family:
    """The defaults are for an id that says nothing, such as a profile's ARN.

    Attributes:
        call_id: What a call's id must match.
        beside_results: Text and images may share a turn with tools' results.
        attachments_in_results: Images and documents may be inside a result.
        status: A result may say that it failed.
        reasoning: Signed reasoning may go back, and `plain_reasoning` unsigned too.
        cached: The sections that take a cache point.
        is_claude: It takes Anthropic's `thinking`, and only the schemas that Anthropic enforces.
    """

    call_id: re.Pattern[str] = re.compile(r"[a-zA-Z0-9_.:-]{1,64}")
    beside_results: bool = False
    attachments_in_results: bool = True
    status: bool = True
    reasoning: bool = True
    plain_reasoning: bool = True
    cached: tuple[str, ...] = ("tools", "system", "messages")
    is_claude: bool = False


_CLAUDE = Family(
    call_id=re.compile(r"[a-zA-Z0-9_-]{1,64}"),
    beside_results=True,
    plain_reasoning=False,
    is_claude=True,
)
_PLAIN = Family(attachments_in_results=False, reasoning=False, cached=())
# The first that is found in the id wins.
_FAMILIES = {
    r"anthropic\.claude-(v\d|instant|3-[a-z]|3-5-sonnet-202406)": replace(_CLAUDE, cached=()),
    r"anthropic\.": _CLAUDE,
    r"amazon\.nova": Family(
        beside_results=True, plain_reasoning=False, cached=("system", "messages")
    ),
    r"meta\.": _PLAIN,
    r"mistral\.": replace(_PLAIN, call_id=re.compile(r"[a-zA-Z0-9]{9}")),
    r"writer\.": replace(_PLAIN, status=False),
    r"[a-z0-9]\.[a-z]": Family(attachments_in_results=False, cached=()),  # Any other maker's.
    "": Family(),
}


def family_of(model: str) -> Family:
    return next(family for pattern, family in _FAMILIES.items() if re.search(pattern, model))
