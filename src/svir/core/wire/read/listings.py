"""Where an API lists its models, and how one page of that list reads."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from svir.core.model.listing import Model
from svir.core.model.values import Json
from svir.core.wire.common.surrogates import repair_surrogates
from svir.core.wire.read.reader import not_this_api
from svir.core.wire.read.usage import count

_CONTEXT_LENGTHS = (
    ("context_length",),
    ("max_context_length",),
    ("max_input_tokens",),
    ("meta", "n_ctx"),
    ("context_window",),
    ("max_model_len",),
    ("inputTokenLimit",),
)


@dataclass(frozen=True, slots=True)
class Listing:
    """
    Attributes:
        url: Without a query.
        entries: The field of a page that holds them, and `id` that of an entry with its name.
        token: The field that names the next page, and the parameter that asks for it. Without
            one, pages follow OpenAI's and Anthropic's `has_more`.
    """

    url: str
    entries: str = "data"
    id: str = "id"
    token: tuple[str, str] | None = None
    headers: tuple[tuple[str, str], ...] = ()

    def read(self, page: Any) -> tuple[list[Model], str | None]:
        """The models on one page, and the query for the next."""
        listing = page if isinstance(page, dict) else {self.entries: page}
        entries = (
            listing[self.entries] or [] if self.entries in listing else None if listing else []
        )
        if not isinstance(entries, list) or not (listing or self.token):
            raise not_this_api("not a list of models")
        models = [
            Model(id=self._name(entry[self.id]), context_length=_context_length(entry))
            for entry in entries
            if isinstance(entry, dict) and isinstance(entry.get(self.id), str)
        ]
        if self.token:
            parameter, value = self.token[1], listing.get(self.token[0])
        else:
            more = listing.get("has_more") and models
            parameter, value = "after_id", more and (listing.get("last_id") or models[-1].id)
        return models, urlencode({parameter: repair_surrogates(str(value))}) if value else None

    def _name(self, name: str) -> str:
        return repair_surrogates(name.rpartition("models/")[2] if self.id == "name" else name)


def _context_length(entry: Json) -> int | None:
    return next(filter(None, (count(entry, *path) for path in _CONTEXT_LENGTHS)), None)
