"""The escapes of JSON strings, which can hide a match or be broken by its replacement."""

import json
import re
from bisect import bisect_left

_RUN_OF_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
# The escape of one character. Half of a surrogate pair is none, so it is left as it is written.
_ESCAPE = re.compile(
    r'\\["\\/bfnrt]|\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})'
    r"|\\u(?i:(?!d[89a-f])[0-9a-f]{4})"
)


def escaped(text: str) -> str:
    """Return a text as it is written between the quotes of a JSON string."""
    return json.dumps(text, ensure_ascii=False)[1:-1].encode(errors="backslashreplace").decode()


def unescaped(text: str) -> str:
    return _RUN_OF_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)


def count_quotes(text: str) -> int:
    """Count the quotes that begin or end a string."""
    return _RUN_OF_ESCAPES.sub("", text).count('"')


class Decoded:
    """A `text` with its escapes decoded, which knows where each character was written."""

    def __init__(self, written: str) -> None:
        self._places: list[int] = []  # Of each escape's character, in the decoded text.
        self._saved = [0]  # How much shorter the text is after so many escapes.
        self.text = _ESCAPE.sub(self._decode, written)

    def written_at(self, position: int) -> int:
        return position + self._saved[bisect_left(self._places, position)]

    def _decode(self, escape: re.Match[str]) -> str:
        self._places.append(escape.start() - self._saved[-1])
        self._saved.append(self._saved[-1] + len(escape[0]) - 1)
        return unescaped(escape[0])
