"""Running the tools that a model asks for."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, overload

import msgspec

from svir.core.errors import ConfigError, InvalidDataError
from svir.core.model.functions import FunctionSignature
from svir.core.model.parts import ToolCall, ToolResult
from svir.core.model.tool import Tool
from svir.core.model.values import tuple_of
from svir.core.runtime.threads import Threads


class ToolError(Exception):
    """Raise this in a tool to tell the model, rather than your caller, what went wrong."""


class Tools(Sequence[Tool]):
    """Functions that a model may call. Pass it as a request's `tools`, then `run` its calls.

    A function may be async or plain. A `str` that it returns is the result; anything else is
    sent as JSON.
    """

    def __init__(self, *functions: Callable[..., object]) -> None:
        self._tools = tuple(Tool.from_function(function) for function in functions)
        self._functions: dict[str, tuple[Callable[..., object], FunctionSignature]] = {}
        for tool, function in zip(self._tools, functions, strict=True):
            if tool.name in self._functions:
                raise ConfigError(f"Two tools are named {tool.name}. Rename one.")
            self._functions[tool.name] = function, FunctionSignature(function)

    async def run(self, calls: Iterable[ToolCall]) -> list[ToolResult]:
        """Run the calls at once, plain functions in threads, and return their results in order.

        An unknown tool, arguments that don't fit and a raised `ToolError` each become a result
        with `is_error`. Any other exception cancels the remaining calls and is raised here.
        """
        calls = tuple_of(ToolCall, calls, "calls")
        # The loop's own executor has few threads, and slow tools would hold up its DNS look-ups.
        threads = Threads(len(calls) or 1)
        tasks = [asyncio.create_task(self._run(call, threads)) for call in calls]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                if not task.cancelling():
                    task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, call: ToolCall, threads: Threads) -> ToolResult:
        try:
            bound = self._bind(call)
            if inspect.iscoroutinefunction(bound):
                value: object = bound()
            else:
                value = await threads.run(bound)
            if inspect.isawaitable(value):
                value = await value
        except ToolError as error:
            return ToolResult(call_id=call.id, content=str(error), is_error=True)
        return ToolResult(call_id=call.id, content=_as_text(value, call.name))

    def _bind(self, call: ToolCall) -> Callable[[], object]:
        if call.name not in self._functions:
            known = ", ".join(self._functions)
            raise ToolError(f"There is no tool named {call.name!r}. The tools are: {known}.")
        function, signature = self._functions[call.name]
        try:
            return functools.partial(function, **signature.arguments(call))
        except InvalidDataError as error:
            raise ToolError(str(error)) from error

    @overload
    def __getitem__(self, index: int) -> Tool: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Tool]: ...
    def __getitem__(self, index: int | slice) -> Tool | Sequence[Tool]:
        return self._tools[index]

    def __len__(self) -> int:
        return len(self._tools)

    def __repr__(self) -> str:
        return f"Tools({', '.join(self._functions)})"


def _as_text(value: object, tool: str) -> str:
    def from_pydantic(item: Any) -> object:
        if not hasattr(item, "model_dump"):
            raise InvalidDataError(
                f"{tool} returned a {type(item).__name__}, which has no JSON form. Return a str."
            )
        return item.model_dump(mode="json")

    if isinstance(value, str):
        return value
    return msgspec.json.encode(value, enc_hook=from_pydantic).decode()
