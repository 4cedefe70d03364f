"""The headers in which limits tell a gateway's caller what is left."""

import math
from collections.abc import Mapping
from weakref import WeakKeyDictionary

from svir import Route, current_route
from svir.layers.kit import set_reply_header

_Report = tuple[float, int, Mapping[str, str]]  # What is left, the limit, and the headers.

# For each running call and each unit, the latest report of every limit that the call has passed.
_reports: WeakKeyDictionary[Route, dict[str, dict[int, _Report]]] = WeakKeyDictionary()


def show_least_left(
    unit: str, layer: object, limit: int, left: int | None, headers: Mapping[str, str]
) -> None:
    """Set the headers of whichever of the call's limits has least left of a unit, such as tokens.

    A limit that does not know what is `left` is shown only if no other does.
    """
    route = current_route()
    reports = {} if route is None else _reports.setdefault(route, {}).setdefault(unit, {})
    reports[id(layer)] = math.inf if left is None else left, limit, headers
    *_, shown = min(reports.values(), key=lambda report: report[:2])
    for name, value in shown.items():
        set_reply_header(name, value)
