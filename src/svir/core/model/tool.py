from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import msgspec

from svir.core.errors import ConfigError
from svir.core.model.functions import FunctionSignature
from svir.core.model.parts import ANY_PROVIDER, Opaque, expect_api, load_passthrough
from svir.core.model.schema import strict_schema
from svir.core.model.stored import Stored, as_object, refuse_wire_fields, restore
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
        opaque: A native tool's definition, or a wire body's fields that svir does not interpret.
    """

    name: str
    _: KW_ONLY
    description: str = ""
    schema: Mapping[str, Any] = field(default=_NO_ARGUMENTS)
    strict: bool = False
    opaque: Opaque | None = field(default=None, repr=False)  # It may hold an MCP server's token.

    __setstate__ = restore

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ConfigError("A tool needs a name.")
        expect(str, self.description, "Tool.description")
        assign(self, schema=frozen_object(self.schema, "schema"))

    @classmethod
    def native(cls, api: str, data: Mapping[str, Any]) -> Self:
        """A provider's own tool, such as web search, sent as written. Another API refuses it."""
        expect_api(api)
        data = frozen_object(data, "A native tool")
        names = (data.get("name"), data.get("type"), *data)
        name = next((each for each in names if isinstance(each, str) and each), "")
        return cls(name, opaque=Opaque(api=api, provider=ANY_PROVIDER, data={"native": data}))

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

    @classmethod
    def _load(cls, data: object, trusted: bool) -> Self:
        refuse_wire_fields(cls, data, "function", "parameters", "input_schema", "inputSchema")
        fields = as_object(data, "Tool")
        load_passthrough(fields, trusted)
        return msgspec.convert(fields, cls)
