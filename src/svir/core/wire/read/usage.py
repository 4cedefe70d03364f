"""A server's report of tokens."""

from collections.abc import Mapping
from typing import Any

from svir.core.model.completion import Usage
from svir.core.model.values import Json
from svir.core.wire.read.builder import CompletionBuilder

Paths = Mapping[str, tuple[str, ...]]
"""For fields of `Usage`, where each is in a report."""


def read_usage(report: Any, paths: Paths, builder: CompletionBuilder) -> Usage | None:
    """In the way of OpenAI's two APIs, where the input includes what was cached."""
    counts, rest = split_report(report, paths)
    if counts["input"] is None or counts["output"] is None:
        return None
    # Some servers leave reasoning out of the output, and only their total shows it.
    unexplained = (counts["total"] or 0) - counts["input"] - counts["output"]
    if unexplained > 0 and counts["reasoning"] in (None, unexplained):
        counts["output"] += unexplained
    return Usage(**counts, extra=builder.keepable(rest))


def split_report(report: Any, paths: Paths) -> tuple[Json, Json]:
    """Return the count at each path, which is None if there is none, and the rest of the report."""
    counts: Json = dict.fromkeys(paths)
    rest: Json = dict(report) if isinstance(report, dict) else {}
    for name, path in paths.items():
        if path[0] not in rest:
            continue
        holder = rest
        if len(path) > 1:
            if not isinstance(details := rest[path[0]], dict):
                continue
            holder = rest[path[0]] = dict(details)
        counts[name] = count(holder.pop(path[-1], None))
    return counts, rest


def count(report: Any, *path: str) -> int | None:
    """The token count at a path in a usage report, if one is there."""
    for key in path:
        if not isinstance(report, dict):
            return None
        report = report.get(key)
    if type(report) is float and report.is_integer():
        report = int(report)
    return report if type(report) is int and 0 <= report < 2**63 else None
