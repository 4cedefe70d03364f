from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

from svir.core.errors import ConfigError
from svir.core.model.functions import FunctionSignature
from svir.core.model.schema import strict_schema
from svir.core.model.stored import Stored
from svir.core.model.values import assign, expect, frozen_object

_NO_ARGUMENTS = frozen_object({"type": "object", "properties": {}}, "schema")


@dataclass(frozen=True, slots=True)
class Tool(Stored):
    """A tool as the model sees it: data only. `Tools` runs functions.

    Attributes:
        name: What the model calls it.
        description: When to use it.
        schema: The JSON Schema of its arguments.
        strict: Whether the server should enforce the schema.
    """

    name: str
    _: KW_ONLY
    description: str = ""
    schema: Mapping[str, Any] = field(default=_NO_ARGUMENTS)
    strict: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ConfigError("A tool needs a name.")
        expect(str, self.description, "Tool.description")
        assign(self, schema=frozen_object(self.schema, "schema"))

    @classmethod
    def from_function(cls, function: Callable[..., object], /, *, strict: bool = False) -> Self:
        """Describe a function by its name, its annotations and its docstring.

        Arguments are described by a Google, NumPy or Sphinx docstring. Those that a
        `functools.partial` has bound are hidden from the model.
        """
        signature = FunctionSignature(function)
        schema = signature.schema()
        return cls(
            signature.name,
            description=signature.description,
            schema=strict_schema(schema, signature.name) if strict else schema,
            strict=strict,
        )
