"""Counts what an untrusted body holds, so that too much is refused before the work is done.

Parsing JSON holds the interpreter's lock, even in a thread, for a time that depends on the number
of values far more than on the number of bytes. So the values are counted first, without parsing.
"""

from collections.abc import Iterator

from svir.core.errors import InvalidDataError

MAX_ITEMS = 100_000
MAX_VALUES = 200_000  # For each 32 MiB that a body may have.

_BLOCK_BYTES = 64 * 1024  # Other threads can run between blocks.
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'",[{'))


class Tally:
    """The messages, parts and tools (`items`) and the JSON values of one body."""

    __slots__ = ("_limit", "_uncounted", "_values", "items")

    def __init__(self, limit: int = MAX_VALUES) -> None:
        self.items = 0
        self._limit = limit
        self._values = 0  # The exact count so far, plus an upper bound for each uncounted text.
        self._uncounted: list[str | bytes | bytearray] = []

    def add_json(self, text: str | bytes | bytearray) -> None:
        """Count the values in a JSON text, and raise `InvalidDataError` if there are too many.

        A text has no more values than characters, so most bodies are never looked at.
        """
        self._uncounted.append(text)
        self._values += len(text)
        while self._values > self._limit and self._uncounted:
            text = self._uncounted.pop()
            self._values -= len(text)
            exact = 0
            for count in _counts(text.encode(errors="replace") if isinstance(text, str) else text):
                if (exact := exact + count) > self._limit:
                    break
            self._values += exact
        if self._values > self._limit:
            raise InvalidDataError(
                f"The body has more than {self._limit:,} JSON values, counting those in the "
                "arguments of its calls. Its lists are too long or too deeply nested.",
                sent=False,
            )


def most_values(most_bytes: int) -> int:
    """Return the limit on values that goes with a limit on a body's bytes."""
    return max(MAX_VALUES, MAX_VALUES * most_bytes // (32 * 1024 * 1024))


def _counts(data: bytes | bytearray) -> Iterator[int]:
    """Yield, block by block, the number of commas and opening brackets outside strings."""
    start, in_string = 0, False
    while start < len(data):
        block = data[start : start + _BLOCK_BYTES]
        start += _BLOCK_BYTES
        if b"\\" in block:
            block = block.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            start += block.endswith(b"\\")  # The next block begins with what this one escapes.
        pieces = block.translate(None, _NOT_STRUCTURE).split(b'"')
        yield sum(map(len, pieces[in_string::2]))
        in_string ^= len(pieces) % 2 == 0
