"""What each maker's models take through Converse, known by a word in the model's id."""

import re
from dataclasses import dataclass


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
        enforced_subset: A schema must keep to the keywords that Anthropic enforces.
    """

    call_id: re.Pattern[str] = re.compile(r"[a-zA-Z0-9_.:-]{1,64}")
    beside_results: bool = False
    attachments_in_results: bool = True
    status: bool = True
    reasoning: bool = True
    plain_reasoning: bool = True
    cached: tuple[str, ...] = ("tools", "system", "messages")
    enforced_subset: bool = False


_FAMILIES = {
    "anthropic.": Family(
        call_id=re.compile(r"[a-zA-Z0-9_-]{1,64}"),
        beside_results=True,
        plain_reasoning=False,
        enforced_subset=True,
    ),
    "amazon.nova": Family(
        beside_results=True, plain_reasoning=False, cached=("system", "messages")
    ),
    "meta.": Family(attachments_in_results=False, reasoning=False, cached=()),
    "mistral.": Family(
        call_id=re.compile(r"[a-zA-Z0-9]{9}"),
        attachments_in_results=False,
        reasoning=False,
        cached=(),
    ),
    "writer.": Family(attachments_in_results=False, status=False, reasoning=False, cached=()),
}
_UNKNOWN = Family()


def family_of(model: str) -> Family:
    return next((family for word, family in _FAMILIES.items() if word in model), _UNKNOWN)
