"""A Redis or Valkey server, or a cluster of them, as a place to run one script. This blocks."""

import threading
from collections.abc import Sequence
from functools import partial
from hashlib import sha1
from typing import Any

from svir import ConfigError
from svir.layers._helpers import clock, trim

TIMEOUT_SECONDS = 1.0
REST_SECONDS = 0.5


class Unavailable(Exception):
    """The server did not answer. If it `may_have_run` the script, that is not known."""

    def __init__(self, cause: str, *, may_have_run: bool) -> None:
        super().__init__(cause)
        self.may_have_run = may_have_run


class RedisServer:
    """redis-py's blocking client belongs to no event loop, and a caller that is cancelled cannot
    leave one of its connections with an unread reply."""

    def __init__(self, url: str, script: str) -> None:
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
        self._joining = threading.Lock()
        self._errors = redis.exceptions
        self._script, self._sha = script, sha1(script.encode(), usedforsecurity=False).hexdigest()
        self._resting: dict[str, tuple[float, str]] = {}

    def run(self, keys: Sequence[str], arguments: Sequence[object]) -> Any:
        """After a failure a node rests, so that the calls behind it fail at once."""
        node = self.name
        try:
            if self._cluster is not None:
                node = self._cluster.get_node_from_key(keys[0]).name
            until, cause = self._resting.get(node, (0.0, ""))
            if clock.now() < until:
                raise Unavailable(cause, may_have_run=False)
            return self._evaluate(len(keys), *keys, *arguments)
        except (self._errors.RedisError, self._errors.RedisClusterException, OSError) as error:
            cause = type(error).__name__  # Its message and its frames may hold the password.
        self._resting[node] = clock.now() + REST_SECONDS, cause
        raise Unavailable(cause, may_have_run=True)

    def close(self) -> None:
        self._single.connection_pool.disconnect()
        if self._cluster is not None:
            self._cluster.disconnect_connection_pools()

    def _evaluate(self, *arguments: object) -> Any:
        client = self._cluster or self._single
        try:
            try:
                return client.evalsha(self._sha, *arguments)
            except self._errors.NoScriptError:
                return client.eval(self._script, *arguments)
        except self._errors.ResponseError as error:
            moved = isinstance(error, self._errors.MovedError) or str(error).startswith("MOVED")
            if not moved or client is not self._single:
                raise
        with self._joining:  # The URL is one node of a cluster.
            self._cluster = self._cluster or self._connect_to_cluster()
        return self._evaluate(*arguments)
