"""A Redis or Valkey server, or a cluster of them, as a place to run scripts. This blocks."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from hashlib import sha1
from typing import Any

from svir import ConfigError
from svir.layers._helpers import clock, trim
from svir.layers._helpers.overdue import REST_SECONDS, Unavailable

TIMEOUT_SECONDS = 1.0


class RedisServer:
    """redis-py's blocking client belongs to no event loop, and a caller that is cancelled cannot
    leave one of its connections with an unread reply."""

    def __init__(self, url: str) -> None:
        try:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError as error:
            raise ConfigError("RedisStore needs svir's `redis` extra. Install it.") from error
        options: dict[str, Any] = {
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            "retry": Retry(NoBackoff(), 0),
        }
        try:
            self._single: Any = redis.Redis.from_url(trim(url), **options)
        except (ValueError, AttributeError):
            raise ConfigError("RedisStore takes a URL such as redis://host:6379/0.") from None
        where = self._single.connection_pool.connection_kwargs
        self.name: str = where.get("path") or f"{where.get('host')}:{where.get('port', 6379)}"
        self._connect_to_cluster = partial(
            redis.RedisCluster.from_url, trim(url), require_full_coverage=False, **options
        )
        self._cluster: Any = None
        self._has_asked = False
        self._joining = threading.Lock()
        self._errors = redis.exceptions
        self._clock_offset = -float("inf")  # The server's clock, less this machine's.
        self._resting: dict[str, tuple[float, str]] = {}

    def run(self, script: str, keys: Sequence[str], arguments: Sequence[object]) -> Any:
        """A stalled server runs what it was sent when it wakes, long after the caller has left.

        So a script's last argument is a deadline on the server's clock. Its reply begins with a
        result, which is -1 if the deadline had passed, and then the time.
        """
        for _ in range(2):  # The first reply tells the server's time, if that was not known.
            deadline = max(clock.now() + self._clock_offset + 0.9 * TIMEOUT_SECONDS, 0)
            reply = self._run(script, keys, [*arguments, deadline * 1000])
            self._clock_offset = reply[1] / 1000 - clock.now()
            if reply[0] >= 0:
                return reply
        raise Unavailable("TimeoutError", may_have_run=False)

    def _run(self, script: str, keys: Sequence[str], arguments: Sequence[object]) -> Any:
        """After a failure a node rests, so that the calls behind it fail at once."""
        node = self.name
        try:
            if self._cluster is not None:
                node = self._cluster.get_node_from_key(keys[0]).name
            until, cause = self._resting.get(node, (0.0, ""))
            if clock.now() < until:
                raise Unavailable(cause, may_have_run=False)
            return self._evaluate(script, len(keys), *keys, *arguments)
        except self._errors.ResponseError as error:
            if "is damaged" in str(error):  # That is one key's trouble, so the node need not rest.
                raise Unavailable("a total is damaged", may_have_run=False) from None
            cause = type(error).__name__
        except (self._errors.RedisError, self._errors.RedisClusterException, OSError) as error:
            cause = type(error).__name__  # Its message and its frames may hold the password.
        self._resting[node] = clock.now() + REST_SECONDS, cause
        raise Unavailable(cause, may_have_run=True)

    def close(self) -> None:
        self._single.connection_pool.disconnect()
        if self._cluster is not None:
            self._cluster.disconnect_connection_pools()

    def _join_any_cluster(self) -> None:
        """At once, since the node of the URL cannot name the others once it is down."""
        with (
            self._joining,
            suppress(self._errors.ResponseError, self._errors.RedisClusterException),
        ):
            if not self._has_asked and self._single.info("cluster").get("cluster_enabled"):
                self._cluster = self._cluster or self._connect_to_cluster()
        self._has_asked = True

    def _evaluate(self, script: str, *arguments: object) -> Any:
        if not self._has_asked:
            self._join_any_cluster()
        client = self._cluster or self._single
        try:
            try:
                return client.evalsha(_digest(script), *arguments)
            except self._errors.NoScriptError:
                return client.eval(script, *arguments)
        except self._errors.ResponseError as error:
            moved = isinstance(error, self._errors.MovedError) or str(error).startswith("MOVED")
            if not moved or client is not self._single:
                raise
        with self._joining:  # The URL is one node of a cluster.
            self._cluster = self._cluster or self._connect_to_cluster()
        return self._evaluate(script, *arguments)


@cache
def _digest(script: str) -> str:
    return sha1(script.encode(), usedforsecurity=False).hexdigest()
