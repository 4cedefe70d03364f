"""Finding where any of many known values stands as a whole word."""

import re
from collections import deque
from collections.abc import Collection, Iterator

_TOKEN = re.compile(r"\w+|\W")
_INSIDE_A_WORD = re.compile(r"(?<=\w)\w")
# Up to this many characters of values, a search for each is faster than one pass in Python.
_MOST_FOR_PLAIN_SEARCH = 5000


class WholeWords:
    """Searches texts for a set of values, in time that is linear in both."""

    def __init__(self, values: Collection[str]) -> None:
        self._addresses = [each for each in values if "@" in each]
        self._others = [each for each in values if "@" not in each]
        self._longest_address = max(map(len, self._addresses), default=0)
        is_few = sum(map(len, values)) <= _MOST_FOR_PLAIN_SEARCH
        self._automaton = None if is_few else _Automaton(values)

    def find(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the start and the end of each occurrence. They may overlap."""
        if self._automaton is not None:
            yield from self._automaton.find(text)
            return
        for value in self._values_in(text):
            start = -1
            while (start := text.find(value, start + 1)) >= 0:
                end = start + len(value)
                if not (_INSIDE_A_WORD.match(text, start) or _INSIDE_A_WORD.match(text, end)):
                    yield start, end

    def _values_in(self, text: str) -> list[str]:
        """Most values are e-mail addresses, and only the text around an @ can hold one of those."""
        found = [each for each in self._others if each in text]
        if (first := text.find("@")) >= 0:
            reach = self._longest_address
            around = text[max(first - reach, 0) : text.rfind("@") + reach]
            found += [each for each in self._addresses if each in around]
        return found


class _Automaton:
    """The Aho-Corasick algorithm, over whole words and single other characters."""

    def __init__(self, values: Collection[str]) -> None:
        self._next: list[dict[str, int]] = [{}]
        self._longest = [0]  # For each state, the length of the longest value that ends there.
        for value in values:
            state = 0
            for token in _TOKEN.findall(value):
                state = self._next[state].setdefault(token, len(self._next))
                if state == len(self._next):
                    self._next.append({})
                    self._longest.append(0)
            self._longest[state] = len(value)
        self._fallback = [0] * len(self._next)
        waiting = deque(self._next[0].values())
        while waiting:
            parent = waiting.popleft()
            for token, state in self._next[parent].items():
                self._fallback[state] = fallback = self._step(self._fallback[parent], token)
                self._longest[state] = self._longest[state] or self._longest[fallback]
                waiting.append(state)

    def find(self, text: str) -> Iterator[tuple[int, int]]:
        state, first_tokens = 0, self._next[0]
        for token in _TOKEN.finditer(text):
            if state or token[0] in first_tokens:
                state = self._step(state, token[0])
                if length := self._longest[state]:
                    yield token.end() - length, token.end()

    def _step(self, state: int, token: str) -> int:
        while state and token not in self._next[state]:
            state = self._fallback[state]
        return self._next[state].get(token, 0)
