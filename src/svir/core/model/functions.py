"""What a Python function says about itself, for use as a tool."""

import dataclasses
import functools
import inspect
import re
import textwrap
from collections.abc import Callable
from importlib import import_module
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import msgspec

from svir.core.errors import ConfigError, InvalidDataError
from svir.core.model.parts import ToolCall
from svir.core.model.schema import complete_array, rewrite
from svir.core.model.shapes import json_schema
from svir.core.model.values import Json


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
            shown = [p for p in _signature(function).parameters.values() if p.name not in bound]
            self._parameters = {each.name: _resolved(each, plain) for each in shown}
        except (NameError, ValueError) as error:
            raise ConfigError(f"The signature of {self.name} is unreadable: {error}.") from error
        self.description, self._descriptions = _parse_docstring(inspect.getdoc(plain) or "")
        self._record = dataclasses.make_dataclass(
            "arguments", [self._field(each) for each in self._parameters.values()], kw_only=True
        )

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
        return rewrite(schema, complete_array, self.name) | {"additionalProperties": False}

    def arguments(self, call: ToolCall) -> Json:
        """The call's arguments as this function's keywords, or `InvalidDataError`."""
        if unknown := call.parse(dict).keys() - self._parameters:
            raise InvalidDataError(f"{self.name} has no argument named {min(unknown)!r}.")
        return dict(vars(call.parse(self._record)))

    def _field(self, parameter: inspect.Parameter) -> tuple[str, Any, Any]:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ConfigError(
                f"A model passes arguments by name, so {self.name} cannot take {parameter.name} "
                "as positional-only, *args or **kwargs."
            )
        name, hint, default = parameter.name, parameter.annotation, parameter.default
        if default is parameter.empty:
            return name, hint, dataclasses.field()
        make = default.default_factory if _is_pydantic_field(default) else lambda: default
        return name, hint, dataclasses.field(default_factory=make)

    def _describe(self, parameter: inspect.Parameter) -> str:
        if get_origin(parameter.annotation) is Annotated:
            for note in get_args(parameter.annotation)[1:]:
                if isinstance(note, str):
                    return note
        return self._descriptions.get(parameter.name, "")


def _signature(function: Callable[..., object]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except NameError:  # From Python 3.14, this evaluates every annotation unless told otherwise.
        forward = import_module("annotationlib").Format.FORWARDREF
        return inspect.signature(function, **{"annotation_format": forward})  # noqa: PIE804


def _resolved(parameter: inspect.Parameter, function: Callable[..., object]) -> inspect.Parameter:
    """Only what the model sees is evaluated: other names may exist just for a type checker."""
    hint, default = parameter.annotation, parameter.default
    holder = SimpleNamespace(__annotations__={"hint": Any if hint is parameter.empty else hint})
    names = getattr(inspect.unwrap(function), "__globals__", {})
    hint = get_type_hints(holder, names, include_extras=True)["hint"]
    if _is_pydantic_field(default):
        hint = Annotated[hint, default]
        if default.default_factory is None:
            default = parameter.empty if default.is_required() else default.default
    return parameter.replace(annotation=hint, default=default)


def _is_pydantic_field(value: object) -> bool:
    return any(kind.__module__ == "pydantic.fields" for kind in type(value).__mro__)


def _parse_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The docstring without its section on the arguments, and each argument's description."""
    import docstring_parser  # Slow to import, and only tools need it.

    if re.match(r"\w[\w ]*:\n\S", text):  # A heading on the first line loses its entries' indent.
        heading, _, rest = text.partition("\n")
        entries, gap, rest = rest.partition("\n\n")
        text = f"{heading}\n{textwrap.indent(entries, '    ')}{gap}{rest}"
    parsed = docstring_parser.parse("\n" + text)
    arguments = {
        name.strip(): " ".join((each.description or "").split())
        for each in parsed.params
        for name in each.arg_name.split(",")
    }
    if not arguments:
        return text.strip(), {}
    parsed.meta = [each for each in parsed.meta if each not in parsed.params]
    return docstring_parser.compose(parsed).strip(), arguments
