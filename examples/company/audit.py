"""An audit trail: who called which model, what it cost, and what the operators changed.

It holds no prompt, answer or key. `finance.py` adds it up, so it counts money as the SpendLimit
does: exactly, in the month of admission, and with a charge for calls whose worker died.
"""

import json
import os
from datetime import UTC, datetime
from decimal import ROUND_CEILING, Decimal
from itertools import count

import structlog

from svir import Charge, EventStream, RejectedError, Request, Service, current_route, layer
from svir.layers import call_with_end

from .budgets import PRICES, estimated_cost, this_month
from .settings import folder

SMALLEST_AMOUNT = Decimal("1e-15")  # A store rounds each call's cost up to this.

log = structlog.get_logger()


def record(event: str, *, month: str | None = None, **fields: object) -> None:
    """Write a line to the log, and to the month's file in `audit/`, which all workers share."""
    fields["month"] = month = month or this_month()
    log.info(event, **fields)
    line = {"timestamp": datetime.now(UTC).isoformat(), "event": event, "worker": os.getpid()}
    # A line is appended in one write, so the lines of different workers do not mix.
    with (folder() / "audit" / f"{month}.jsonl").open("ab") as file:
        file.write(json.dumps(line | fields).encode() + b"\n")


def as_text(usd: Decimal) -> str:
    """Write dollars as text, since a JSON number would be read back as a float."""
    return f"{usd.quantize(SMALLEST_AMOUNT, ROUND_CEILING).normalize():f}"


@layer
async def audit(request: Request, inner: Service) -> EventStream:
    """Record a call before it is sent, and again when it ends. This goes just inside SpendLimit.

    Each line has the call's whole cost so far, and replaces those with a lower `revision`. The
    first has the estimated input, which is what SpendLimit charges if the worker dies.
    """
    call = {"call_id": current_route().id, "month": this_month(), "model": request.model[:256]}
    call |= request.context
    revisions = count(1)

    def charged(charges: tuple[Charge, ...]) -> None:
        record(
            "call charged",
            **call,
            revision=next(revisions),
            usd=as_text(sum(map(PRICES.cost, charges), Decimal(0))),
            input_tokens=sum(each.usage.input for each in charges),
            output_tokens=sum(each.usage.output for each in charges),
            charged_models=[each.model[:256] for each in charges],
        )

    try:
        record("call admitted", **call, revision=0, usd=as_text(estimated_cost(request, output=0)))
    except OSError as error:  # No call may go out unrecorded.
        log.error("audit trail unavailable", **call, cause=str(error))
        raise RejectedError("The audit trail failed.", reason="store_unavailable") from error
    return await call_with_end(
        inner, request, lambda outcome: charged(outcome.charges), on_late_charges=charged
    )
