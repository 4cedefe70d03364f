"""Listing the models of a Balance."""

import asyncio
from collections import deque
from collections.abc import Iterable, Mapping

from svir import Client, Error, Model, UnsupportedError

_HEAD_START_SECONDS = 2.0


async def first_listing(
    clients: Iterable[Client], headers: Mapping[str, str] | None
) -> list[Model]:
    """Return the models of the first client that answers.

    The next client is asked when one fails, or has been silent for its head start. A listing passes
    through no layer, so no Timeout would end the wait for a server that hangs.
    """
    unasked = deque(clients)
    asked: list[asyncio.Task[list[Model]]] = []
    errors: list[Error] = []
    try:
        while unasked or asked:
            if unasked:
                asked.append(asyncio.create_task(unasked.popleft().models(headers=headers)))
            patience = _HEAD_START_SECONDS if unasked else None
            await asyncio.wait(asked, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            for task in [each for each in asked if each.done()]:
                asked.remove(task)
                try:
                    return task.result()
                except Error as error:
                    errors.append(error)
    finally:
        for task in asked:
            task.cancel()
        await asyncio.gather(*asked, return_exceptions=True)
    # A server's failure says more than a member that cannot list models at all.
    raise min(errors, key=lambda error: isinstance(error, UnsupportedError))
