"""A layer that refuses or redacts sensitive values, in requests and in answers."""

from collections import Counter
from functools import partial
from typing import Literal

from svir import ConfigError, EventStream, RejectedError, Request, Service, layer
from svir.layers._helpers.settings import whole_number
from svir.layers.kit import note, rewrite_answer
from svir.layers.sensitive.detector import Detect, Detector
from svir.layers.sensitive.requests import rewrite_request


class Guard:
    """Refuse or redact what a detector finds, before it reaches the vendor or the caller.

    An answer still streams, a little behind: no part of a match goes out in its text, reasoning,
    tool calls, citations or native parts. If the detector fails, so does the call. Images, PDFs
    and a request's signed reasoning are not read. Put it outside Fallback.

    Args:
        detect: A mapping from a label to a regular expression, or a function of a text that
            returns `(start, end, label)` for each match. The function is async, or plain and run
            in a thread. The default is `find_sensitive`.
        action: "block" raises `RejectedError` with the reason "guard", which names the label and
            never the value. "redact" writes `[LABEL]` in the value's place.
        check: "request", "answer" or "both".
        hold: The length of the longest match in an answer. Up to twice as many characters are held
            back. A longer match is held until it ends if its beginning matches by itself.
    """

    def __init__(
        self,
        detect: Detect | None = None,
        *,
        action: Literal["block", "redact"] = "block",
        check: Literal["request", "answer", "both"] = "both",
        hold: int = 128,
    ) -> None:
        if action not in ("block", "redact"):
            raise ConfigError(f"action must be 'block' or 'redact', not {action!r:.40}.")
        if check not in ("request", "answer", "both"):
            raise ConfigError(f"check must be 'request', 'answer' or 'both', not {check!r:.40}.")
        self._detector = Detector(detect)
        self._action, self._check = action, check
        self._hold = whole_number(hold, "hold")

    def wrap(self, inner: Service) -> Service:
        return layer(self._call).wrap(inner)

    async def _call(self, request: Request, inner: Service) -> EventStream:
        if self._check != "answer":
            checked = await rewrite_request(request, self._detector, _redacted, everywhere=False)
            self._note("request", checked.counts)
            if checked.counts and self._action == "block":
                raise _refusal("request", *checked.counts)
            request = checked.request
        if self._check == "request":
            return await inner.call(request)
        counts: Counter[str] = Counter()
        replace = partial(self._replace_in_answer, counts)
        stream = await rewrite_answer(inner, request, self._detector.find, replace, hold=self._hold)
        stream.on_end(lambda outcome: self._note("answer", counts))
        return stream

    def _replace_in_answer(self, counts: Counter[str], value: str, label: str) -> str:
        if self._action == "block":
            self._note("answer", Counter([label]))
            raise _refusal("answer", label)
        counts[label] += 1
        return _redacted(value, label)

    def _note(self, where: str, counts: Counter[str]) -> None:
        for label, count in counts.items():
            note("guard", label=label, count=count, where=where, action=self._action)

    def __repr__(self) -> str:
        return f"Guard({self._action})"


def _redacted(value: str, label: str) -> str:
    return f"[{label}]"


def _refusal(where: str, *labels: str) -> RejectedError:
    message = f"The {where} was blocked, because it contains {', '.join(labels)}."
    return RejectedError(message, reason="guard")
