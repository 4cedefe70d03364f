"""The stored form: JSON that every later release must still open."""

import dataclasses
import json
from typing import Any, ClassVar, Self

import msgspec

from svir.core.errors import ConfigError, InvalidDataError
from svir.core.model.namespaces import with_repeats, without_repeats
from svir.core.model.values import Json

ALSO_STORED = {"stored": True}
"""The metadata of a field that is stored although it does not count for equality."""


class Stored:
    """A value that can be written as JSON and read back unchanged."""

    __slots__ = ()
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def to_json(self) -> str:
        """This value in the stored form. One value always gives the same text."""
        return encode(self._dump()).decode()

    @classmethod
    def from_json(cls, data: str | bytes, *, trusted: bool = True) -> Self:
        """Read the stored form, or raise `InvalidDataError`.

        Pass `trusted=False` for untrusted JSON. It refuses attachments given as a path,
        which would read your files, and whatever could override a setting or use your account's
        resources: `extra`, passthrough fields, and native parts and tools.
        """
        try:
            parsed = json.loads(data.removeprefix("\ufeff") if isinstance(data, str) else data)
            return cls._load(parsed, trusted)
        except RecursionError:
            raise InvalidDataError(f"The stored {cls.__name__} is nested too deeply.") from None
        except json.JSONDecodeError as error:
            raise InvalidDataError(f"The stored {cls.__name__} is not JSON: {error}") from error
        except (ValueError, msgspec.MsgspecError, ConfigError) as error:
            raise InvalidDataError(f"This is not a stored {cls.__name__}: {error}") from error

    def _dump(self) -> Json:
        return dump_fields(self)

    @classmethod
    def _load(cls, data: object, trusted: bool) -> Self:
        return msgspec.convert(as_object(data, cls.__name__), cls)


def encode(data: object) -> bytes:
    try:
        return msgspec.json.encode(data)
    except UnicodeEncodeError:
        raise InvalidDataError(
            "A string holds half of a surrogate pair, which is not text. "
            "It was probably decoded with the wrong encoding, or cut inside a character.",
            sent=False,
        ) from None


def dump_fields(value: Stored) -> Json:
    """Return the stored form of the fields that are set."""
    return {
        field.name: _dump(item)
        for field in _stored_fields(type(value))
        if (item := getattr(value, field.name)) != field.default
    }


def _stored_fields(cls: type[Stored]) -> list[dataclasses.Field[Any]]:
    return [
        each for each in dataclasses.fields(cls) if each.compare or each.metadata == ALSO_STORED
    ]


def restore(value: Any, state: list[object]) -> None:
    """`__setstate__` for a class that has gained fields at its end, which old pickles lack."""
    for place, field in enumerate(dataclasses.fields(value)):
        object.__setattr__(value, field.name, state[place] if place < len(state) else field.default)


def _dump(item: object) -> object:
    if isinstance(item, tuple):
        return without_repeats([_dump(each) for each in item])
    return item._dump() if isinstance(item, Stored) else item


def known_fields(cls: type[Stored], data: object) -> Json:
    """The fields of a JSON object that are stored fields of `cls`, as yet unchecked."""
    fields = as_object(data, cls.__name__)
    known = {}
    for field in _stored_fields(cls):
        if field.name in fields:
            known[field.name] = fields[field.name]
        elif field.default is dataclasses.MISSING:
            raise ValueError(f"a {cls.__name__} needs {field.name!r}")
    return known


def refuse_wire_fields(cls: type[Stored], data: object, *names: str) -> None:
    """Refuse a wire API's JSON, which would open half empty since unknown fields are ignored."""
    if found := [name for name in names if name in as_object(data, cls.__name__)]:
        raise ValueError(f"{found[0]!r} is a wire API's field. Use Request.from_wire for those")


def load_all(cls: type[Stored], data: object, trusted: bool) -> list[Any]:
    if not isinstance(data, list):
        raise ValueError(f"expected a list of {cls.__name__}, found {type(data).__name__}")
    return [cls._load(item, trusted) for item in with_repeats(data)]


def as_object(data: object, name: str) -> Json:
    """Return an object's fields as other JSON writers mean them: null is unset, 200.0 is 200."""
    if not isinstance(data, dict):
        raise ValueError(f"a {name} is a JSON object, not {type(data).__name__}")
    return {key: _whole(value) for key, value in data.items() if value is not None}


def _whole(value: object) -> object:
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return int(value)
    return value
