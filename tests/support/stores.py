import asyncio


class DictStore:
    """A user's own store. `get` and `put` are the seconds that each takes, or what it raises."""

    def __init__(self, entries=(), *, get=0, put=0):
        self.entries, self._get, self._put = dict(entries), get, put

    async def get(self, key):
        await _suffer(self._get)
        return self.entries.get(key)

    async def put(self, key, value, ttl):
        await _suffer(self._put)
        self.entries[key] = value


async def _suffer(fault):
    if isinstance(fault, Exception):
        raise fault
    await asyncio.sleep(fault)
