"""The layers that every client wants."""

from collections.abc import Iterable

from svir import ConfigError, Layer
from svir.layers._helpers.settings import Duration
from svir.layers.retry import Retry
from svir.layers.spending.prices import Prices
from svir.layers.telemetry.labels import Labels
from svir.layers.telemetry.logging import Logging
from svir.layers.telemetry.tracing import Tracing
from svir.layers.timeout import Timeout


def standard(
    *,
    retries: int = 2,
    first_token: Duration | None = 300,
    silence: Duration | None = 120,
    total: Duration | None = 3600,
    per_call: Iterable[Layer] = (),
    per_attempt: Iterable[Layer] = (),
    labels: Labels | None = None,
    prices: Prices | None = None,
) -> list[Layer]:
    """The layers that every client wants, in the right order, as a plain list.

    `per_call` layers go outside Retry, and `per_attempt` layers inside it. `labels` and `prices`
    are for Tracing and Logging.
    """
    if not isinstance(per_call, Iterable) or not isinstance(per_attempt, Iterable):
        raise ConfigError("per_call and per_attempt are lists of layers, even for one layer.")
    return [
        Tracing(labels=labels, prices=prices),
        Logging(labels=labels, prices=prices),
        Timeout(total=total),
        *per_call,
        Retry(retries),
        *per_attempt,
        Timeout(first_token=first_token, silence=silence),
    ]
