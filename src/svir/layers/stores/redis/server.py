"""A Redis or Valkey server, or a cluster of them, as a place to run commands. This blocks."""

import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from hashlib import sha1
from typing import Any

from svir import ConfigError
from svir.layers._helpers import PerProcess, clock, trim
from svir.layers._helpers.overdue import REST_SECONDS, Unavailable

TIMEOUT_SECONDS = 1.0

# An application's own URL may set these, but the store must read and write exact bytes.
_TEXT_OPTIONS = re.compile(r"(?<=[?&])(decode_responses|encoding|encoding_errors)=[^&]*&?")


class RedisServer:
    """Runs commands and scripts through redis-py's blocking client.

    That client belongs to no event loop, and a caller that is cancelled cannot leave one of its
    connections with an unread reply.
    """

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
            url = _TEXT_OPTIONS.sub("", trim(url))
            self._single: Any = redis.Redis.from_url(url, **options)
            pool = self._single.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # Checks the options, without I/O.
        except (ValueError, TypeError, AttributeError, redis.RedisError):
            raise ConfigError(
                "RedisStore takes a URL such as redis://host:6379/0, with only options that "
                "redis-py knows."
            ) from None
        where = pool.connection_kwargs
        self.name: str = where.get("path") or f"{where.get('host')}:{where.get('port', 6379)}"
        self._connect_to_cluster = partial(
            redis.RedisCluster.from_url, url, require_full_coverage=False, **options
        )
        self._cluster: Any = None
        self._has_asked = False
        self._joining = PerProcess(threading.Lock)
        self._errors = redis.exceptions
        self._clock_offset = -float("inf")  # The server's clock, less this machine's.
        self._resting: dict[str, tuple[float, str]] = {}

    def command(self, name: str, key: bytes, *arguments: object) -> Any:
        """Run a command on one key."""
        return self._send(key, lambda client: client.execute_command(name, key, *arguments))

    def run(self, script: str, keys: Sequence[str], arguments: Sequence[object]) -> Any:
        """Run a script, and pass it a deadline on the server's clock as its last argument.

        A stalled server runs what it was sent when it wakes, long after the caller has left. So a
        script's reply begins with a result, which is -1 if the deadline had passed, and the time.
        """
        for _ in range(2):  # The first reply tells the server's time, if that was not known.
            deadline = max(clock.now() + self._clock_offset + 0.9 * TIMEOUT_SECONDS, 0)
            evaluate = partial(self._evaluate, script, keys, [*arguments, deadline * 1000])
            reply = self._send(keys[0], evaluate)
            self._clock_offset = reply[1] / 1000 - clock.now()
            if reply[0] >= 0:
                return reply
        raise Unavailable("TimeoutError", may_have_run=False)

    def close(self) -> None:
        self._single.connection_pool.disconnect()
        if self._cluster is not None:
            self._cluster.disconnect_connection_pools()

    def _evaluate(
        self, script: str, keys: Sequence[str], arguments: Sequence[object], client: Any
    ) -> Any:
        try:
            return client.evalsha(_digest(script), len(keys), *keys, *arguments)
        except self._errors.NoScriptError:
            return client.eval(script, len(keys), *keys, *arguments)

    def _send(self, key: str | bytes, action: Callable[[Any], Any]) -> Any:
        """Act on the key's node. After a failure a node rests, so the calls behind fail at once."""
        node = self.name
        try:
            if self._cluster is not None:
                node = self._cluster.get_node_from_key(key).name
            until, cause = self._resting.get(node, (0.0, ""))
            if clock.now() < until:
                raise Unavailable(cause, may_have_run=False)
            return self._with_client(action)
        except self._errors.ResponseError as error:
            # Damage is one key's trouble, so the node need not rest.
            if "is damaged" in str(error) or "WRONGTYPE" in str(error):
                raise Unavailable("a stored value is damaged", may_have_run=False) from None
            cause = type(error).__name__
        except (self._errors.RedisError, self._errors.RedisClusterException, OSError) as error:
            cause = type(error).__name__  # Its message and its frames may hold the password.
        self._resting[node] = clock.now() + REST_SECONDS, cause
        raise Unavailable(cause, may_have_run=True)

    def _with_client(self, action: Callable[[Any], Any]) -> Any:
        if not self._has_asked:
            self._join_any_cluster()
        client = self._cluster or self._single
        try:
            return action(client)
        except self._errors.ResponseError as error:
            moved = isinstance(error, self._errors.MovedError) or str(error).startswith("MOVED")
            if not moved or client is not self._single:
                raise
        with self._joining.get():  # The URL is one node of a cluster.
            self._cluster = self._cluster or self._connect_to_cluster()
        return action(self._cluster)

    def _join_any_cluster(self) -> None:
        """Learn a cluster's nodes at first use, as the URL's node cannot name them once down."""
        with suppress(self._errors.ResponseError, self._errors.RedisClusterException):
            if self._single.info("cluster").get("cluster_enabled"):
                with self._joining.get():
                    self._cluster = self._cluster or self._connect_to_cluster()
        self._has_asked = True


@cache
def _digest(script: str) -> str:
    return sha1(script.encode(), usedforsecurity=False).hexdigest()
