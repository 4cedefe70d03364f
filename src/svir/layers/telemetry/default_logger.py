"""Where log lines go when no logger is given."""

import functools
import logging
import sys
from typing import Any

import structlog


def default_logger() -> Any:
    """Return structlog's logger if the application has configured it, or else one for stderr."""
    return structlog.get_logger("svir").bind() if structlog.is_configured() else _stderr_logger()


@functools.cache
def _stderr_logger() -> Any:
    processors = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.KeyValueRenderer(key_order=["timestamp", "level", "event"]),
    ]
    from_info_up: Any = structlog.make_filtering_bound_logger(logging.INFO)
    return from_info_up(_Stderr(), processors, {})


class _Stderr:
    """Looks `sys.stderr` up for each line, since test runners and notebooks replace it."""

    def info(self, line: str) -> None:
        if sys.stderr is not None:
            sys.stderr.write(line + "\n")

    warning = info
