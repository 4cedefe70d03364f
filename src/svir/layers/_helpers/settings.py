"""Checks that make a senseless setting an error when its layer is made."""

import inspect

from svir import Client, ConfigError, Service
from svir.core.runtime.settings import Duration, number, optional_seconds, seconds

__all__ = [
    "Duration",
    "as_client",
    "check_functions",
    "number",
    "optional_seconds",
    "seconds",
    "whole_number",
]


def whole_number(value: int, name: str, *, zero: bool = False) -> int:
    if number(value, name, zero=zero) != int(value):
        raise ConfigError(f"{name} must be a whole number, not {value!r}.")
    return int(value)


def check_functions(**functions: object) -> None:
    for name, function in functions.items():
        if function is not None and not callable(function):
            raise ConfigError(f"{name} must be a function, not {type(function).__name__}.")
        # An async function or an error class returns a new object each time. As a test that is
        # always true, and as a key it is never the same twice.
        if inspect.iscoroutinefunction(function):
            raise ConfigError(f"{name} must be a plain function: it is not awaited.")
        if isinstance(function, type) and issubclass(function, BaseException):
            test = f"lambda error: isinstance(error, {function.__name__})"
            raise ConfigError(f"{name} must be a function, such as `{test}`.")


def as_client(service: Service, name: str) -> Client:
    """Wrap a bare service in a client, which is what records the call's attempts."""
    if isinstance(service, type):
        raise ConfigError(f"{name} takes a service, not the class {service.__name__}. Make one.")
    if not callable(getattr(service, "call", None)):
        raise ConfigError(
            f"{name} takes a service, such as a Client, not {type(service).__name__}."
        )
    return service if isinstance(service, Client) else Client(service)
