"""The conversations that `previous_response_id` continues.

Each turn is one entry, which holds the caller's input items and the answer's output items, as the
Responses API writes them. So storage grows in line with the conversation. This is stored data:
every later release must still open it.
"""

import asyncio
import time
from collections.abc import Callable
from hashlib import sha256

import msgspec

from svir.core.errors import ConfigError
from svir.core.runtime.contexts import digest_of
from svir.layers import KeyValueStore, MemoryStore
from svir.server.keys import Context

_VERSION = 1
_LIFE_SECONDS = 30 * 86_400
_STORE_SECONDS = 5
_EARLIER_IDS = 16  # A turn names so many of those before it, so that they can be read together.


class StoreFailed(Exception):
    """The store raised or was too slow. The message names the cause, and quotes no error."""


class Turn(msgspec.Struct):
    """One call of a conversation.

    Attributes:
        expires: When the whole conversation does, in seconds since 1970.
        earlier: The ids of the turns before it, newest first.
        input: A JSON list of items, as is `output`.
    """

    version: int
    expires: float
    earlier: list[str]
    input: msgspec.Raw
    output: msgspec.Raw


class History:
    def __init__(self, store: KeyValueStore) -> None:
        if not all(callable(getattr(store, name, None)) for name in ("get", "put")):
            raise ConfigError(
                "history must be a store, such as MemoryStore() or SqliteStore(path)."
            )
        self._store = store

    async def load(
        self, context: Context, id: str, count: Callable[[int], object]
    ) -> list[Turn] | None:
        """Return the turns up to this one, oldest first, or None if any is gone.

        `count(bytes)` is told of each as it is read, and may raise if there are too many.
        """
        owner, turns, wanted = digest_of(context), list[Turn](), [id]
        deadline = asyncio.get_running_loop().time() + _STORE_SECONDS
        while wanted:
            for entry in await self._get_all([_key(owner, each) for each in wanted], deadline):
                if (turn := _opened(entry)) is None:
                    return None
                count(len(turn.input) + len(turn.output))
                turns.append(turn)
            wanted = turns[-1].earlier
        return turns[::-1]

    async def keep(
        self, context: Context, id: str, after: tuple[str, Turn] | None, input: bytes, output: bytes
    ) -> None:
        """Store a turn. `after` is the id of the one before it, and that turn."""
        now = time.time()
        expires = after[1].expires if after else now + _LIFE_SECONDS
        earlier = [after[0], *after[1].earlier][:_EARLIER_IDS] if after else []
        turn = Turn(_VERSION, expires, earlier, msgspec.Raw(input), msgspec.Raw(output))
        key, entry = _key(digest_of(context), id), msgspec.json.encode(turn)
        try:
            async with asyncio.timeout(_STORE_SECONDS):
                await self._store.put(key, entry, max(expires - now, 1))
        except Exception as error:
            raise StoreFailed(type(error).__name__) from None
        # A MemoryStore does not raise for an entry that is larger than all of it.
        if isinstance(self._store, MemoryStore) and await self._store.get(key) is None:
            raise StoreFailed("the turn is larger than the store")

    async def _get_all(self, keys: list[str], deadline: float) -> list[bytes | None]:
        try:
            async with asyncio.timeout_at(deadline), asyncio.TaskGroup() as group:
                reads = [group.create_task(self._store.get(key)) for key in keys]
        except ExceptionGroup as errors:
            raise StoreFailed(type(errors.exceptions[0]).__name__) from None
        except TimeoutError:
            raise StoreFailed("TimeoutError") from None
        return [each.result() for each in reads]


def _key(owner: str, id: str) -> str:
    """The context is part of the key, so another team's id is simply not found."""
    return f"history:{sha256(f'{owner} {id!a}'.encode()).hexdigest()}"


def _opened(entry: bytes | None) -> Turn | None:
    try:
        turn = msgspec.json.decode(entry or b"", type=Turn)
    except (msgspec.MsgspecError, ValueError, TypeError, RecursionError):
        return None
    return turn if turn.version <= _VERSION and turn.expires > time.time() else None
