"""What a Python function says about itself, for use as a tool."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin

import msgspec

from svir.core.errors import ConfigError, InvalidDataError
from svir.core.model.parts import ToolCall
from svir.core.model.shapes import json_schema
from svir.core.model.values import Json

_ARGUMENTS_SECTION = re.compile(
    r"^(?:(?:Args|Arguments|Parameters):\n((?:(?:[ \t].*)?(?:\n|\Z))+)"  # Google
    r"|Parameters\n-+\n((?:(?!\w.*\n-+\n).*(?:\n|\Z))+)"  # NumPy
    r"|((?::(?:param|type) .*(?:\n|\Z)(?:[ \t].*(?:\n|\Z))*)+))",  # Sphinx
    re.MULTILINE,
)


class FunctionSignature:
    def __init__(self, function: Callable[..., object]) -> None:
        plain, bound = function, set[str]()
        if isinstance(function, functools.partial):
            plain, bound = function.func, set(function.keywords)
        self.name: str = getattr(plain, "__name__", "")
        if not callable(plain) or not self.name.isidentifier():
            found = self.name or type(plain).__name__
            raise ConfigError(f"A tool is a function with a name, made by `def`, not {found}.")
        try:
            parameters = inspect.signature(function, eval_str=True).parameters
        except (NameError, ValueError) as error:
            raise ConfigError(f"The signature of {self.name} is unreadable: {error}.") from error
        self._parameters = {name: each for name, each in parameters.items() if name not in bound}
        self._docstring = inspect.getdoc(plain) or ""
        self._record = dataclasses.make_dataclass(
            "arguments", [self._field(each) for each in self._parameters.values()], kw_only=True
        )

    @property
    def description(self) -> str:
        return _ARGUMENTS_SECTION.sub("", self._docstring).strip()

    def schema(self) -> Json:
        try:
            schema = json_schema(self._record)
        except ConfigError as error:
            raise ConfigError(
                f"A parameter of the tool {self.name} has no JSON form ({error.__cause__}). If it "
                "is not for the model to give, bind it by keyword with functools.partial."
            ) from error
        schema.pop("title", None)
        schema.pop("description", None)
        for name, parameter in self._parameters.items():
            node = schema["properties"][name]
            if description := self._describe(parameter):
                node.setdefault("description", description)
            if isinstance(parameter.default, str | int | float):
                node["default"] = msgspec.to_builtins(parameter.default)
        return schema | {"additionalProperties": False}

    def arguments(self, call: ToolCall) -> Json:
        """The call's arguments as this function's keywords, or `InvalidDataError`."""
        given = call.parse(dict)
        if unknown := given.keys() - self._parameters:
            raise InvalidDataError(f"{self.name} has no argument named {min(unknown)!r}.")
        record: object = call.parse(self._record)
        return {name: getattr(record, name) for name in given}

    def _field(self, parameter: inspect.Parameter) -> tuple[str, Any, Any]:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ConfigError(
                f"A model passes arguments by name, so {self.name} cannot take {parameter.name} "
                "as positional-only, *args or **kwargs."
            )
        hint = Any if parameter.annotation is parameter.empty else parameter.annotation
        if parameter.default is parameter.empty:
            return parameter.name, hint, dataclasses.field()
        return parameter.name, hint, dataclasses.field(default_factory=lambda: parameter.default)

    def _describe(self, parameter: inspect.Parameter) -> str:
        if get_origin(parameter.annotation) is Annotated:
            for note in get_args(parameter.annotation)[1:]:
                if isinstance(note, str):
                    return note
        section = _ARGUMENTS_SECTION.search(self._docstring)
        if section is None:
            return ""
        name = parameter.name
        google, numpy, _ = section.groups()
        if google:
            head = rf"{name}(?: ?\(.*?\))?:"
        else:
            head = rf"{name}(?: ?:.*)?$" if numpy else rf":param (?:.*? )?{name}:"
        # An entry runs on over the lines that are indented further than its first.
        entry = re.search(rf"^([ \t]*){head}(.*(?:\n\1[ \t]+.*)*)", section[0], re.MULTILINE)
        return " ".join(entry[2].split()) if entry else ""
