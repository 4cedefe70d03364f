"""A request as it goes to a vendor."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from svir.core.model.values import Json
from svir.core.notes import note
from svir.core.wire.common.fields import names_for_a_note
from svir.core.wire.encode.fit.fitting import Fitting


@dataclass(slots=True)
class Outgoing:
    """A request in a wire API's terms.

    Attributes:
        headers: These replace the client's and the request's. None removes one.
        fitting: How the request was fitted to its model.
        dropped: The names of what had to be left out.
        passed: The names of the passthrough fields in the body.
    """

    body: Json
    path: str
    headers: Mapping[str, str | None]
    fitting: Fitting
    dropped: Collection[str] = ()
    passed: Collection[str] = ()

    def note_what_was_dropped(self) -> None:
        """Make the notes that say what was left out, and what was adjusted."""
        for event, names in (("dropped", self.dropped), ("adjusted", self.fitting.adjusted)):
            if names:
                note(event, what=names_for_a_note(names))
