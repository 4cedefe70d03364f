"""`reasoning_details`: a list of entries, each of which is streamed in pieces."""

from svir.core.model.values import Json

_GROWING = ("text", "summary")


class ReasoningDetails:
    def __init__(self) -> None:
        self._entries: list[tuple[Json, list[str]]] = []

    def add(self, piece: Json) -> str:
        """Take in a piece, and return its visible text."""
        if not self._continues(piece):
            self._entries.append(({}, []))
        entry, texts = self._entries[-1]
        entry |= {key: value for key, value in piece.items() if value or key not in entry}
        text = next((piece[key] for key in _GROWING if isinstance(piece.get(key), str)), "")
        texts.append(text)
        return text

    def merged(self) -> list[Json]:
        return [
            entry | {key: "".join(texts) for key in _GROWING if isinstance(entry.get(key), str)}
            for entry, texts in self._entries
        ]

    def _continues(self, piece: Json) -> bool:
        if not self._entries or "data" in piece:  # An encrypted entry comes whole.
            return False
        last = self._entries[-1][0]
        if "data" in last or (last.get("signature") and piece.get("text")):
            return False
        return all(
            last.get(key) is None or piece.get(key) is None or last[key] == piece[key]
            for key in ("type", "index", "id")
        )
