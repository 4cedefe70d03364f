"""Reasoning that a model writes into its text, between <think> tags."""

import re
from typing import Literal

ThinkMode = Literal["split", "keep", "open"]

_OPEN, _CLOSE = "<think>", "</think>"
_LONGEST_BLANK = 64
_BACKTICKS_OR_TAG = re.compile(r"`+|</?think>")


class ThinkSplitter:
    """Sorts pieces into text and reasoning, the same way wherever the pieces were cut.

    A tag is plain text inside Markdown code, and in an answer that began with `{`.
    """

    def __init__(self, mode: ThinkMode) -> None:
        self._splitting = mode != "keep"
        self._thinking = self._presumed = mode == "open"
        self._begun = self._saw_a_tag = False
        self._held = ""
        self._in_code = False
        self._run = 0  # The backticks just before this point.
        self._fenced = False

    def passes(self, piece: str) -> bool:
        """Whether a piece is plain text that `split` need not see, as nearly all are."""
        if not self._splitting:
            return True
        if self._thinking or self._held or self._run or not self._begun:
            return False
        return "<" not in piece and "`" not in piece

    @property
    def never_began(self) -> bool:
        """Whether all so far was taken for reasoning only because the mode is "open"."""
        return self._thinking and not self._saw_a_tag

    def reasoning_came_apart(self) -> None:
        """The server has a field for reasoning, so the text does not begin inside a tag."""
        if self._presumed:
            self._presumed = self._thinking = False

    def split(self, piece: str) -> list[tuple[bool, str]]:
        """Runs of the piece, each with whether it is reasoning."""
        text, self._held = self._held + piece, ""
        if self._presumed:
            if not (opening := text[:_LONGEST_BLANK].lstrip()) and len(text) < _LONGEST_BLANK:
                self._held = text
                return []
            self._presumed, self._thinking = False, not opening.startswith("{")
        if (cut := text.rfind("<", -len(_CLOSE))) >= 0 and _could_become_a_tag(text[cut:]):
            text, self._held = text[:cut], text[cut:]
        runs, start, seen = [], 0, 0
        for match in _BACKTICKS_OR_TAG.finditer(text):
            if self._begins_with_a_brace(text, start, match.start()):
                break
            if match.start() > seen:
                self._end_run()
            seen = match.end()
            if match[0].startswith("`"):
                self._run += len(match[0])
            elif self._is_a_tag(match[0]):
                runs.append((self._thinking, text[start : match.start()]))
                start, self._thinking = seen, match[0] == _OPEN
                self._in_code, self._fenced, self._saw_a_tag = False, False, True
        if len(text) > seen:
            self._end_run()
        if self._begins_with_a_brace(text, start, len(text)):
            text, self._held = text + self._held, ""
        runs.append((self._thinking, text[start:]))
        return [run for run in runs if run[1]]

    def flush(self) -> list[tuple[bool, str]]:
        """What was held back as the possible start of a tag, and was not one."""
        held, self._held = self._held, ""
        return [(self._thinking, held)] if held else []

    def _begins_with_a_brace(self, text: str, start: int, end: int) -> bool:
        if not (self._begun or self._thinking) and (opening := text[start:end].lstrip()):
            self._begun, self._splitting = True, not opening.startswith("{")
        return not self._splitting

    def _is_a_tag(self, tag: str) -> bool:
        after_backtick = self._run > 0
        self._end_run()
        if not self._thinking:
            return tag == _OPEN and not self._in_code
        # Models leave stray backticks in their reasoning, and one must not swallow the answer.
        return not (self._in_code and (after_backtick or self._fenced))

    def _end_run(self) -> None:
        if self._run % 2:
            self._in_code = not self._in_code
            self._fenced = self._in_code and (self._fenced or self._run >= 3)
        self._run = 0


def _could_become_a_tag(tail: str) -> bool:
    return any(tag != tail and tag.startswith(tail) for tag in (_OPEN, _CLOSE))
