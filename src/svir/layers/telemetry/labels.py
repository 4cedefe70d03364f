"""A few attributes of the user's choosing, for spans, metrics and log lines alike."""

from collections.abc import Callable, Mapping

from svir import ConfigError, Request

Labels = Callable[[Request], Mapping[str, object]]


def labels_of(request: Request, labels: Labels | None) -> dict[str, str | int | float]:
    given = labels(request) if labels else None
    if given is not None and not isinstance(given, Mapping):
        found = type(given).__name__
        raise ConfigError(f'labels returns a mapping, such as {{"team": "maps"}}, not {found}.')
    return as_attributes(given) if given else {}


def as_attributes(fields: Mapping[str, object]) -> dict[str, str | int | float]:
    return {
        str(name): value if isinstance(value, str | int | float) else str(value)
        for name, value in fields.items()
        if value is not None
    }
