"""What a server's 400s have taught about its models."""

import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from hashlib import sha256

from svir.core.runtime.forks import PerProcess
from svir.core.wire.encode.repairs import Repair

_MODELS = 256
_MOST_FOR_A_MODEL = 64
_SECONDS = 3600  # The model behind a name may be replaced.


class Lessons:
    """The lasting repairs of each model, in bounded memory.

    Some servers answer to any name, so one team can bring any number of models. The first to be
    learned therefore stay until they expire. Later ones share a second table, which evicts the one
    that was used least recently. So a flood of names neither evicts the earlier lessons nor stops
    new ones.
    """

    def __init__(self) -> None:
        self._lock = PerProcess(threading.Lock)
        self._first: OrderedDict[bytes, tuple[float, tuple[Repair, ...]]] = OrderedDict()
        self._later: OrderedDict[bytes, tuple[float, tuple[Repair, ...]]] = OrderedDict()

    def of(self, model: str) -> Sequence[Repair]:
        if not (self._first or self._later):
            return ()
        key = _key(model)
        with self._lock.get():
            return self._find(key)[1]

    def add(self, model: str, repairs: Sequence[Repair]) -> None:
        key = _key(model)
        with self._lock.get():
            expiry, known = self._find(key)
            new = [repair for repair in repairs if repair not in known]
            has_room = key in self._first or len(self._first) < _MODELS
            table = self._first if has_room and key not in self._later else self._later
            table[key] = expiry, (*known, *new)[:_MOST_FOR_A_MODEL]
            if len(self._later) > _MODELS:
                self._later.popitem(last=False)

    def _find(self, key: bytes) -> tuple[float, tuple[Repair, ...]]:
        now = time.monotonic()
        while self._first and next(iter(self._first.values()))[0] <= now:
            self._first.popitem(last=False)
        if (entry := self._later.pop(key, None)) and entry[0] > now:
            self._later[key] = entry
            return entry
        return self._first.get(key, (now + _SECONDS, ()))


def _key(model: str) -> bytes:
    return sha256(model.encode(errors="replace")).digest()
