"""One rate limit for a whole fleet, counted in Redis or Valkey."""

import asyncio
from concurrent.futures import Future
from hashlib import sha256
from typing import NoReturn, Self

from svir import ConfigError, RejectedError
from svir.layers._helpers import PerProcess, Threads, clock, handles_credentials, trim
from svir.layers.kit import note
from svir.layers.rate_store import Reservation

_TIMEOUT_SECONDS = 1.0
_REST_SECONDS = 0.5
_THREADS = 8

# A sorted set has each reservation's expiry, by the store's own clock. A hash has its tokens and
# the two totals. An id that begins with "+" is tokens that were settled late, and no request.
_SCRIPT = """
local expiries, sizes = KEYS[1], KEYS[2]
local action, id, per = ARGV[1], ARGV[2], tonumber(ARGV[3])
local reserved, used = tonumber(ARGV[4]), tonumber(ARGV[5])
local request_limit, token_limit = tonumber(ARGV[6]), tonumber(ARGV[7])
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

local function get(field) return tonumber(redis.call('HGET', sizes, field)) or 0 end
local function change(field, by) redis.call('HSET', sizes, field, get(field) + by) end
local function requests_in(entry) return entry:sub(1, 1) == '+' and 0 or 1 end
local function add(entry, tokens)
  redis.call('ZADD', expiries, now + per, entry)
  change(entry, tokens); change('tokens', tokens); change('requests', requests_in(entry))
  for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, math.ceil(per / 1000) + 1000) end
end
local function remove(entry)
  if redis.call('ZREM', expiries, entry) == 0 then return end
  change('tokens', -get(entry)); change('requests', -requests_in(entry))
  redis.call('HDEL', sizes, entry)
end

for _, entry in ipairs(redis.call('ZRANGEBYSCORE', expiries, '-inf', now)) do remove(entry) end
if redis.call('EXISTS', expiries) == 0 then redis.call('DEL', sizes) end

if action == 'release' then
  remove(id)
elseif action == 'settle' then
  if redis.call('ZSCORE', expiries, id) then
    change('tokens', used - get(id)); redis.call('HSET', sizes, id, used)
  elseif used > reserved then
    add('+' .. id, used - reserved)
  end
else
  local requests = request_limit and get('requests') + 1 - request_limit or 0
  local tokens = token_limit and get('tokens') + reserved - token_limit or 0
  local fits_at, rank = now, 0
  while requests > 0 or tokens > 0 do
    local oldest = redis.call('ZRANGE', expiries, rank, rank, 'WITHSCORES')
    if not oldest[1] then break end
    requests, tokens = requests - requests_in(oldest[1]), tokens - get(oldest[1])
    fits_at, rank = tonumber(oldest[2]), rank + 1
  end
  if fits_at > now then return fits_at - now end
  add(id, reserved)
end
return 0
"""


class RedisStore:
    """A `RateStore` that processes and machines share. It needs the `redis` extra.

    Every layer with the same `prefix` and `per` counts against the same limit, so give each limit
    a prefix of its own. While the store is down, calls are `rejected` within about a second, with
    the reason "store_unavailable"; `fail_open=True` lets them through uncounted instead.
    Close it with `aclose` or `async with`.
    """

    @handles_credentials
    def __init__(self, url: str, *, prefix: str = "svir", fail_open: bool = False) -> None:
        try:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError as error:
            raise ConfigError("RedisStore needs svir's `redis` extra. Install it.") from error
        try:
            # The blocking client, in threads, belongs to no event loop, and a cancelled caller
            # cannot leave one of its connections with an unread reply.
            self._redis = redis.Redis.from_url(
                trim(url),
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),
            )
        except (ValueError, AttributeError):
            raise ConfigError("RedisStore takes a URL such as redis://host:6379/0.") from None
        where = self._redis.connection_pool.connection_kwargs
        self._name = where.get("path") or f"{where.get('host')}:{where.get('port', 6379)}"
        self._failures = (redis.RedisError, OSError)
        self._script = self._redis.register_script(_SCRIPT)
        self._prefix = prefix
        self._fail_open = fail_open
        self._resting_until = 0.0
        self._last_failure = ""
        self._threads = PerProcess(lambda: Threads(_THREADS))

    async def reserve(self, reservation: Reservation) -> float:
        future = self._submit("reserve", reservation)
        try:
            wait = await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if not future.cancelled():  # It is too late to stop it, so undo it.
                await asyncio.wait([asyncio.wrap_future(future)])
                await self.release(reservation)
            raise
        if wait is not None:
            return wait
        if self._fail_open:
            note("store_unavailable", store=self._name, cause=self._last_failure)
            return 0.0
        raise RejectedError(
            f"The rate limit's Redis store at {self._name} is unavailable ({self._last_failure}). "
            "Restore it, or let calls through uncounted with RedisStore(…, fail_open=True).",
            reason="store_unavailable",
            retry_after=_REST_SECONDS,
        )

    async def settle(self, reservation: Reservation, tokens: int) -> None:
        await asyncio.shield(asyncio.wrap_future(self._submit("settle", reservation, tokens)))

    async def release(self, reservation: Reservation) -> None:
        await asyncio.shield(asyncio.wrap_future(self._submit("release", reservation)))

    async def aclose(self) -> None:
        """Finish what is under way, and close the connections."""
        await Threads(1).run(self._threads.get().shutdown)
        self._redis.connection_pool.disconnect()

    def _submit(self, action: str, claim: Reservation, used: int = 0) -> Future[float | None]:
        return self._threads.get().submit(self._run, action, claim, used)

    def _run(self, action: str, claim: Reservation, used: int) -> float | None:
        """The script's answer in seconds, or None if the store is unavailable."""
        if clock.now() < self._resting_until:
            return None
        # A tenant's key may itself be a credential, so only its hash leaves the process.
        digest = sha256(f"{float(claim.per)} {claim.key!a}".encode()).hexdigest()[:32]
        keys = [f"{self._prefix}:{{{digest}}}:{name}" for name in ("expiries", "sizes")]
        limits = ["" if each is None else each for each in (claim.request_limit, claim.token_limit)]
        try:
            arguments = [action, claim.id, round(claim.per * 1e6), claim.tokens, used, *limits]
            return int(self._script(keys, arguments)) / 1e6
        except self._failures as error:
            self._last_failure = type(error).__name__
            self._resting_until = clock.now() + _REST_SECONDS
            return None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A RedisStore cannot be pickled. Make one in each process.")

    def __repr__(self) -> str:
        return f"RedisStore({self._name}, prefix={self._prefix!r})"
