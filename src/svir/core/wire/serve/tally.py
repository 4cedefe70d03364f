"""Counts what an untrusted body holds, so that too much is refused before the work is done.

Parsing JSON holds the interpreter's lock, even in a thread, for a time that depends on the number
of values far more than on the number of bytes. So the values are counted first, without parsing.
"""

from collections.abc import Iterator

from svir.core.errors import InvalidDataError

MAX_ITEMS = 100_000
MAX_VALUES = 200_000  # For each 32 MiB that a body may have.

_WEIGHT_OF_A_CONTAINER = 3  # Each list and object also lengthens the cycle collector's pauses.
_BLOCK_BYTES = 64 * 1024  # Other threads can run between blocks.
_NOT_MARKS = bytes(set(range(256)) - set(b",[{%"))
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'",[{'))


class Tally:
    """The messages, parts and tools (`items`) and the JSON values of one body."""

    __slots__ = ("_limit", "_uncounted", "_values", "items")

    def __init__(self, limit: int = MAX_VALUES) -> None:
        self.items = 0
        self._limit = limit
        self._values = 0  # The exact count so far, plus an upper bound for each uncounted text.
        self._uncounted: list[tuple[str | bytes | bytearray, int]] = []

    def add_json(self, text: str | bytes | bytearray, marks: int | None = None) -> None:
        """Count the values in a JSON text, and raise `InvalidDataError` if there are too many.

        The length of a text bounds its count, so most bodies are never looked at. For a longer
        one, `count_marks` gives a closer bound. Pass that as `marks` if it is known already.
        """
        bound = len(text) * _WEIGHT_OF_A_CONTAINER // 2  # A list takes two characters.
        if bound > self._limit:
            bound = (marks or count_marks(_as_bytes(text))) * _WEIGHT_OF_A_CONTAINER
        self._uncounted.append((text, bound))
        self._values += bound
        while self._values > self._limit and self._uncounted:
            text, bound = self._uncounted.pop()
            self._values += self._count(text) - bound
        if self._values > self._limit:
            raise InvalidDataError(
                f"The body is too large or too deeply nested: it may have {self._limit:,} JSON "
                "values, and a third as many lists and objects, counting its calls' arguments.",
                sent=False,
            )

    def _count(self, text: str | bytes | bytearray) -> int:
        values = containers = count = 0
        for marks in _structure(_as_bytes(text)):
            values += len(marks)
            containers += len(marks) - marks.count(b",")
            if (count := max(values, _WEIGHT_OF_A_CONTAINER * containers)) > self._limit:
                break
        return count


def most_values(most_bytes: int) -> int:
    """Return the limit on values that goes with a limit on a body's bytes."""
    return max(MAX_VALUES, MAX_VALUES * most_bytes // (32 * 1024 * 1024))


def _as_bytes(text: str | bytes | bytearray) -> bytes | bytearray:
    return text.encode(errors="replace") if isinstance(text, str) else text


def count_marks(data: bytes | bytearray) -> int:
    """Count the characters that may begin a JSON value or an escape in a URL, even in strings."""
    blocks = (data[start : start + _BLOCK_BYTES] for start in range(0, len(data), _BLOCK_BYTES))
    return sum(len(block.translate(None, _NOT_MARKS)) for block in blocks)


def _structure(data: bytes | bytearray) -> Iterator[bytes]:
    """Yield, block by block, the commas and opening brackets that are outside strings."""
    start, in_string = 0, False
    while start < len(data):
        block = data[start : start + _BLOCK_BYTES]
        start += _BLOCK_BYTES
        if b"\\" in block:
            block = block.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            start += block.endswith(b"\\")  # The next block begins with what this one escapes.
        pieces = block.translate(None, _NOT_STRUCTURE).split(b'"')
        yield b"".join(pieces[in_string::2])
        in_string ^= len(pieces) % 2 == 0
