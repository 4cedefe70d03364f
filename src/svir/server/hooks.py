"""The operator's own functions that the gateway calls: `authenticate`, `may_use` and `ready`."""

import inspect
import logging
import re
import traceback
from collections.abc import Callable, Iterable
from functools import partial

from svir.core.errors import ConfigError
from svir.core.reply_headers import reply_headers
from svir.core.runtime.forks import PerProcess
from svir.core.runtime.threads import Threads

_SHORT = 8
_LONG_WORD = re.compile(r"[A-Za-z0-9]{8,}")

logger = logging.getLogger("svir.server")


class Hook:
    """A function that is async, or else is plain and runs in a thread, since it may block."""

    def __init__(self, function: Callable[..., object], name: str) -> None:
        if not callable(function):
            raise ConfigError(f"{name} must be a function, not {type(function).__name__}.")
        self._function, self._name = function, name
        self._is_async = inspect.iscoroutinefunction(function)
        self._threads = PerProcess(Threads)

    async def __call__(self, *arguments: object) -> object:
        ask = partial(self._function, *arguments)
        result = ask() if self._is_async else await self._threads.get().run(ask)
        return await result if inspect.isawaitable(result) else result

    def log_failure(self, error: Exception, secrets: Iterable[str] = ()) -> None:
        """Log the traceback as text, since the frames' variables and the message may hold a key."""
        text = "".join(traceback.format_exception(error))
        secrets = [each for each in secrets if each]
        for secret in secrets:
            text = without_secret(text, secret, "[redacted]")
        # The function may quote only a part, such as one cookie or a key without its prefix.
        pieces = {piece for each in secrets for piece in _LONG_WORD.findall(each)}
        text = _LONG_WORD.sub(lambda word: "[redacted]" if word[0] in pieces else word[0], text)
        call_id = (reply_headers.get() or {}).get("x-svir-call-id")
        message = "The gateway's `%s` failed (call_id=%s).\n%s"
        logger.error(message, self._name, call_id, text, extra={"call_id": call_id})


def without_secret(text: str, secret: str, mark: str) -> str:
    """Replace a secret. A short one counts only as a whole word, or it would garble other words."""
    if len(secret) >= _SHORT:
        return text.replace(secret, mark)
    return re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", mark, text) if secret else text
