"""The built-in layers, and the kit that they are written on. You could have written any of them.

Outermost first, the order is: Tracing, Logging, Timeout(total), a tenant's limits, Fallback, Retry,
CircuitBreaker, Hedge, the vendor's limits, AdaptiveLimit, Auth, Timeout(first_token, silence).
"""

from importlib import import_module
from typing import TYPE_CHECKING

from svir.layers.kit import (
    Attempt,
    SharedStream,
    broadcast_note,
    call_with_end,
    note,
    on_note,
    rewrite_answer,
    seconds_until_reset,
    server_failed,
    set_reply_header,
)

# Together these take longer to import than the rest of svir, so each loads at first use.
_LAZY = {
    "AdaptiveLimit": "adaptive_limit.layer",
    "Auth": "auth",
    "Balance": "balance.balancer",
    "Buffer": "buffer",
    "Cache": "cache.layer",
    "CircuitBreaker": "circuit_breaker",
    "ConcurrencyLimit": "concurrency_limit",
    "FairQueue": "fair_queue.layer",
    "Fallback": "fallback",
    "FitContext": "fit_context.layer",
    "Guard": "sensitive.guard",
    "Hedge": "hedge",
    "KeyValueStore": "stores.key_value",
    "Logging": "telemetry.logging",
    "Mask": "sensitive.mask",
    "MemoryStore": "stores.memory",
    "Price": "spending.price",
    "Prices": "spending.prices",
    "PromptPrefix": "balance.prompt_prefix",
    "RateLimit": "rate_limit.layer",
    "RateStatus": "rate_limit.layer",
    "RateStore": "rate_store",
    "RedisStore": "stores.redis.store",
    "Reservation": "rate_store",
    "Retry": "retry",
    "RetryBudget": "retry_budget",
    "Router": "router",
    "SpendLimit": "spending.limit",
    "SpendStatus": "spending.limit",
    "SqliteStore": "stores.sqlite.store",
    "Timeout": "timeout",
    "Token": "auth",
    "Tracing": "telemetry.tracing",
    "find_sensitive": "sensitive.formats",
    "standard": "standard_stack",
}

if TYPE_CHECKING:
    from svir.layers.adaptive_limit.layer import AdaptiveLimit
    from svir.layers.auth import Auth, Token
    from svir.layers.balance.balancer import Balance
    from svir.layers.balance.prompt_prefix import PromptPrefix
    from svir.layers.buffer import Buffer
    from svir.layers.cache.layer import Cache
    from svir.layers.circuit_breaker import CircuitBreaker
    from svir.layers.concurrency_limit import ConcurrencyLimit
    from svir.layers.fair_queue.layer import FairQueue
    from svir.layers.fallback import Fallback
    from svir.layers.fit_context.layer import FitContext
    from svir.layers.hedge import Hedge
    from svir.layers.rate_limit.layer import RateLimit, RateStatus
    from svir.layers.rate_store import RateStore, Reservation
    from svir.layers.retry import Retry
    from svir.layers.retry_budget import RetryBudget
    from svir.layers.router import Router
    from svir.layers.sensitive.formats import find_sensitive
    from svir.layers.sensitive.guard import Guard
    from svir.layers.sensitive.mask import Mask
    from svir.layers.spending.limit import SpendLimit, SpendStatus
    from svir.layers.spending.price import Price
    from svir.layers.spending.prices import Prices
    from svir.layers.standard_stack import standard
    from svir.layers.stores.key_value import KeyValueStore
    from svir.layers.stores.memory import MemoryStore
    from svir.layers.stores.redis.store import RedisStore
    from svir.layers.stores.sqlite.store import SqliteStore
    from svir.layers.telemetry.logging import Logging
    from svir.layers.telemetry.tracing import Tracing
    from svir.layers.timeout import Timeout
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_LAZY]


__all__ = [
    "AdaptiveLimit",
    "Attempt",
    "Auth",
    "Balance",
    "Buffer",
    "Cache",
    "CircuitBreaker",
    "ConcurrencyLimit",
    "FairQueue",
    "Fallback",
    "FitContext",
    "Guard",
    "Hedge",
    "KeyValueStore",
    "Logging",
    "Mask",
    "MemoryStore",
    "Price",
    "Prices",
    "PromptPrefix",
    "RateLimit",
    "RateStatus",
    "RateStore",
    "RedisStore",
    "Reservation",
    "Retry",
    "RetryBudget",
    "Router",
    "SharedStream",
    "SpendLimit",
    "SpendStatus",
    "SqliteStore",
    "Timeout",
    "Token",
    "Tracing",
    "broadcast_note",
    "call_with_end",
    "find_sensitive",
    "note",
    "on_note",
    "rewrite_answer",
    "seconds_until_reset",
    "server_failed",
    "set_reply_header",
    "standard",
]
