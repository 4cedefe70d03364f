"""A layer that hides sensitive values from the vendor, and puts them back in the answer."""

import hmac
import os
import re
from bisect import bisect_right
from collections.abc import Mapping
from string import ascii_lowercase
from typing import NoReturn

from svir import ConfigError, EventStream, Request, Service, layer
from svir.layers._helpers import handles_credentials
from svir.layers.kit import note, rewrite_answer
from svir.layers.sensitive.detector import Detect, Detector
from svir.layers.sensitive.requests import rewrite_request
from svir.layers.sensitive.searching import Match

# The hash is written in letters, so that no pattern for numbers matches inside a placeholder.
_HASH_LETTERS = 12


class Mask:
    """Replace each match in a request with a placeholder, and put the value back in the answer.

    A placeholder has the label and a keyed hash of the value, as in `[EMAIL_kqzvhtwmbrxa]`. Values
    are restored in the answer's text and tool calls. Reasoning, citations and native parts keep
    their placeholders, so signatures stay valid. If the detector fails, so does the call. Images,
    PDFs and a request's signed reasoning are not read. Put it outside Fallback.

    Args:
        detect: What to look for, as for `Guard`. The default is `find_sensitive`.
        secret: The key of the hash, which is random by default. Workers with the same secret make
            the same placeholders, so the vendor's prompt cache works across them.
    """

    @handles_credentials
    def __init__(self, detect: Detect | None = None, *, secret: str | bytes | None = None) -> None:
        if isinstance(secret, str):  # One that was read from a file often ends with a newline.
            secret = secret.removeprefix("\ufeff").strip().encode(errors="surrogatepass")
        if secret is not None and not (isinstance(secret, bytes) and secret):
            raise ConfigError("secret must be text or bytes, and not empty.")
        self._detector = Detector(detect)
        self._keyed_hash = hmac.new(secret or os.urandom(32), digestmod="sha256")

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    async def _call(self, request: Request, inner: Service) -> EventStream:
        masked = await rewrite_request(request, self._detector, self._placeholder, everywhere=True)
        for label, count in masked.counts.items():
            note("mask", label=label, count=count)
        if not masked.values:
            return await inner.call(masked.request)
        placeholders = _Placeholders(masked.values)
        return await rewrite_answer(
            inner,
            masked.request,
            placeholders.find,
            placeholders.restore,
            hold=placeholders.unfinished,
            only_text_and_calls=True,
        )

    def _placeholder(self, value: str, label: str) -> str:
        keyed_hash = self._keyed_hash.copy()
        keyed_hash.update(value.encode(errors="surrogatepass"))
        letters = [ascii_lowercase[byte % 26] for byte in keyed_hash.digest()[:_HASH_LETTERS]]
        return f"[{label}_{''.join(letters)}]"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Mask holds a secret, so it cannot be pickled. Make one in each process.")

    def __repr__(self) -> str:
        return "Mask"


class _Placeholders:
    """The placeholders of one request, with their values."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        self._sorted = sorted(values)
        self._longest = max(map(len, values))
        openings = sorted({re.escape(each[: -_HASH_LETTERS - 1]) for each in values})
        self._pattern = re.compile(rf"(?:{'|'.join(openings)})[a-z]{{{_HASH_LETTERS}}}\]")

    def find(self, text: str) -> list[Match]:
        if "[" not in text:
            return []
        matches = self._pattern.finditer(text)
        return [(*match.span(), "") for match in matches if match[0] in self._values]

    def restore(self, placeholder: str, label: str = "") -> str:
        """Return the value. One that was found around another has that one's placeholder in it."""
        if placeholder not in self._values:
            return placeholder
        return self._pattern.sub(lambda inner: self.restore(inner[0]), self._values[placeholder])

    def unfinished(self, text: str) -> int:
        """Return how many characters at the end of a text may be the start of a placeholder."""
        start = text.find("[", -self._longest)
        while start >= 0:
            index = bisect_right(self._sorted, tail := text[start:])
            if index < len(self._sorted) and self._sorted[index].startswith(tail):
                return len(tail)
            start = text.find("[", start + 1)
        return 0
