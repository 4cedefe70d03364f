"""Where log lines go when no logger is given."""

import sys
from datetime import UTC, datetime
from typing import Any

import structlog


def default_logger() -> Any:
    """Return structlog's logger if the application has configured it, or else one for stderr."""
    return structlog.get_logger("svir").bind() if structlog.is_configured() else _STDERR


class _Stderr:
    """Writes `key=value` lines from info up, at half the cost of structlog's processors."""

    def debug(self, event: str, /, **fields: object) -> None:
        pass

    def info(self, event: str, /, **fields: object) -> None:
        self._write("info", event, fields)

    def warning(self, event: str, /, **fields: object) -> None:
        self._write("warning", event, fields)

    def _write(self, level: str, event: str, fields: dict[str, object]) -> None:
        time = datetime.now(UTC).isoformat().removesuffix("+00:00")
        fields.pop("timestamp", None)
        fields.pop("level", None)
        pairs = "".join(map(" {}={!r}".format, fields, fields.values()))
        # It is looked up for each line, since test runners and notebooks replace it.
        if sys.stderr is not None:
            sys.stderr.write(f"timestamp='{time}Z' level={level!r} event={event!r}{pairs}\n")


_STDERR = _Stderr()
