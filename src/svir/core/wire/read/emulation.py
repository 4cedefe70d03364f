"""What the reader of a reply does in the model's place, because the model could not be asked to.

Each filter gives the same text wherever the pieces were cut.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from svir.core.model.values import EMPTY

_MOST_HELD = 256
_QUOTED_NAME = re.compile(r'"(\w{1,64})"')
_UNFINISHED_NAME = re.compile(r'"\w{0,64}\Z')


@dataclass(frozen=True, slots=True)
class Wrapper:
    """Text around a JSON answer. `openings` are written without spaces, the longest first."""

    openings: tuple[str, ...]
    closing: str


CODE_FENCE = Wrapper(("```json", "```"), "```")


@dataclass(slots=True)
class Emulation:
    """The work that fitting a request has left for the reader of its reply.

    Attributes:
        tool_names: The caller's name for each tool that was sent under another.
        argument_names: The same for the names of tools' arguments.
        stop: The stop sequences that the model was not given, sorted.
        wrapper: What to take off the answer, if the answer has it.
    """

    tool_names: Mapping[str, str] = EMPTY
    argument_names: Mapping[str, str] = EMPTY
    stop: Sequence[str] = ()
    wrapper: Wrapper | None = None


class ArgumentFilter:
    """Gives a call's arguments their own names again.

    A name that was sent has a hash in it, so it can be replaced without parsing the JSON.
    """

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names
        self._held: dict[int, str] = {}

    def feed(self, call: int, piece: str) -> str:
        """Return the text that may be shown now. Nothing is held once the JSON is whole."""
        text = self.restored(self._held.pop(call, "") + piece)
        if unfinished := _UNFINISHED_NAME.search(text):
            text, self._held[call] = text[: unfinished.start()], unfinished[0]
        return text

    def restored(self, arguments: str) -> str:
        def own_name(quoted: re.Match[str]) -> str:
            name = self._names.get(quoted[1])
            return quoted[0] if name is None else json.dumps(name, ensure_ascii=False)

        return _QUOTED_NAME.sub(own_name, arguments)


class TextFilter:
    """Applies an emulation's `wrapper` and `stop` to the pieces of an answer's text."""

    def __init__(self, emulation: Emulation) -> None:
        self._unwrapper = _Unwrapper(emulation.wrapper) if emulation.wrapper else None
        self._stops = emulation.stop
        self._held = ""
        self.stopped_at: str | None = None

    def feed(self, piece: str) -> str:
        """Return the text that may be shown now."""
        return self._cut(self._unwrapper.feed(piece) if self._unwrapper else piece)

    def flush(self) -> str:
        """Return what was held back, now that its part has ended."""
        shown = self._cut(self._unwrapper.flush()) if self._unwrapper else ""
        held, self._held = self._held, ""
        return shown + held

    def _cut(self, piece: str) -> str:
        if not self._stops:
            return piece
        if self.stopped_at is not None:
            return ""
        text, self._held = self._held + piece, ""
        # A model would have stopped at the sequence that ends first.
        found = [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            end, start = min(found)
            self.stopped_at = text[start:end]
            return text[:start]
        for start in range(max(len(text) - max(map(len, self._stops)) + 1, 0), len(text)):
            tail = text[start:]
            index = bisect_left(self._stops, tail)
            if index < len(self._stops) and self._stops[index].startswith(tail):
                self._held = tail
                return text[:start]
        return text


class _Unwrapper:
    def __init__(self, wrapper: Wrapper) -> None:
        self._wrapper = wrapper
        self._is_wrapped: bool | None = None  # None until the answer's beginning has told.
        self._has_content = False
        self._held = ""

    def feed(self, piece: str) -> str:
        text, self._held = self._held + piece, ""
        if self._is_wrapped is None:
            text = self._after_the_opening(text)
        if not self._is_wrapped:
            return text
        if not self._has_content:
            text = text.lstrip()
            self._has_content = bool(text)
        end = max(len(text.rstrip(f"{self._wrapper.closing} \t\r\n")), len(text) - _MOST_HELD)
        self._held = text[end:]
        return text[:end]

    def flush(self) -> str:
        held, self._held = self._held, ""
        if held and self._is_wrapped:
            return held.rstrip().removesuffix(self._wrapper.closing).rstrip()
        return held

    def _after_the_opening(self, text: str) -> str:
        places = [index for index, each in enumerate(text[:_MOST_HELD]) if not each.isspace()]
        start = "".join([text[index] for index in places])
        for opening in self._wrapper.openings:
            if start.startswith(opening):
                self._is_wrapped = True
                return text[places[len(opening) - 1] + 1 :]
            if opening.startswith(start) and len(text) < _MOST_HELD:
                self._held = text
                return ""
        self._is_wrapped = False
        return text
