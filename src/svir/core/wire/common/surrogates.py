"""Text from servers that count in UTF-16, and so cut a character between two events."""

from collections.abc import Hashable


def repair_surrogates(text: str) -> str:
    """The text with surrogate pairs joined, and U+FFFD for each half that has no partner."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


class Joiner:
    """Holds back the first half of a pair until the next piece of the same kind."""

    def __init__(self) -> None:
        self._halves: dict[Hashable, str] = {}

    def join(self, kind: Hashable, piece: str) -> str:
        piece = self._halves.pop(kind, "") + piece
        if "\ud800" <= piece[-1:] <= "\udbff":
            piece, self._halves[kind] = piece[:-1], piece[-1]
        return repair_surrogates(piece)

    def give_up(self, kind: Hashable) -> str:
        return repair_surrogates(self._halves.pop(kind, ""))
