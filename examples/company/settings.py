"""Settings: fixed ones in the environment, and JSON files that may change while the gateway runs.

The files are JSON because a half-written one never parses. A CSV or TOML file that ends early can
look whole, and would then revoke every key after that point.
"""

import asyncio
import json
import os
from collections import Counter
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import structlog

from svir import ConfigError

Entry = TypeVar("Entry")

log = structlog.get_logger()


def setting(name: str, default: str = "") -> str:
    return os.getenv(name, "").strip() or default


def required(name: str) -> str:
    if not setting(name):
        raise ConfigError(f"Set {name} in the environment.")
    return setting(name)


def listed(name: str) -> list[str]:
    return setting(name).replace(",", " ").split()


def folder() -> Path:
    return Path(required("COMPANY_FOLDER"))


class WatchedFile(Generic[Entry]):
    """A JSON object from names to entries, whose last good version stays in force.

    `apply(entries)` is told of each version, and may refuse it with a ValueError or a ConfigError.
    A file that is bad from the start raises, since there is no earlier version to keep.
    """

    def __init__(
        self,
        name: str,
        entry_type: type[Entry],
        apply: Callable[[dict[str, Entry]], object] = lambda entries: None,
    ) -> None:
        self.path, self._entry_type, self._apply = folder() / name, entry_type, apply
        try:
            self._last_read: bytes | str = self.path.read_bytes()
            self._load(self._last_read)
        except (OSError, ValueError, ConfigError) as error:
            raise ConfigError(f"{self.path} cannot be used: {error}") from None

    async def reload(self) -> dict[str, Any] | None:
        """Read the file again. Return what changed, if a new version has come into force."""
        try:
            content: bytes | str = await asyncio.to_thread(self.path.read_bytes)
        except OSError as error:
            content = str(error)
        # Comparing the content catches what a timestamp misses, such as two writes in one tick.
        if content == self._last_read:
            return None
        self._last_read, old = content, self.entries
        try:
            if isinstance(content, str):
                raise ValueError(content)
            self._load(content)
        except (ValueError, ConfigError) as error:
            kept = "The last good version stays in force."
            log.error("file refused", file=self.path.name, cause=str(error), effect=kept)
            return None
        new = self.entries
        return {
            "file": self.path.name,
            "sha256": sha256(content).hexdigest(),
            "added": [name for name in new if name not in old],
            "removed": [name for name in old if name not in new],
            "changed": [name for name in new if name in old and new[name] != old[name]],
        }

    def _load(self, content: bytes) -> None:
        try:
            # Given bytes, `json` accepts a BOM, and the UTF-16 that PowerShell writes.
            document = json.loads(content, object_pairs_hook=_without_repeats)
        except json.JSONDecodeError as error:
            raise ValueError(f"It is half written, or is not JSON. {error}") from None
        entries = {}
        for name, value in msgspec.convert(document, dict[str, Any]).items():
            try:
                entries[name] = msgspec.convert(value, self._entry_type)
            except msgspec.ValidationError as error:
                # Give the position, since the name could be a key that was pasted there.
                raise ValueError(f"Entry {len(entries) + 1}: {error}") from None
        self._apply(entries)
        self.entries: dict[str, Entry] = entries


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated name, of which `json` would silently keep only the last."""
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{name!r} is given {count} times.")
    return dict(pairs)
