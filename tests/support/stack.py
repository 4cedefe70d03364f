from svir.layers import (
    AdaptiveLimit,
    Auth,
    CircuitBreaker,
    ConcurrencyLimit,
    Fallback,
    Hedge,
    RateLimit,
    Retry,
    SpendLimit,
    Timeout,
)


async def get_token():
    return "token"


def full_stack(
    spare, *, slots=1, store=None, stall=0.3, hedge=0.2, failures=2, cooldown=0.5, total=30
):
    """Every layer but the telemetry, in the order that the manual teaches."""
    return [
        Timeout(total=total),
        RateLimit(
            requests=10**6, tokens=10**9, per=1, key=lambda request: request.model, store=store
        ),
        SpendLimit(10**9),
        ConcurrencyLimit(slots),
        Fallback(spare),
        Retry(1, backoff=0.001),
        CircuitBreaker(failures, cooldown=cooldown),
        Hedge(hedge),
        RateLimit(requests=10**6, per=1),
        ConcurrencyLimit(2 * slots),
        AdaptiveLimit(max_wait=stall),
        Auth(get_token),
        Timeout(first_token=stall, silence=stall),
    ]
