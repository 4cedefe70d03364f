"""Running the tools that a model asks for."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Self, overload

from svir.core.errors import ConfigError, InvalidDataError
from svir.core.model.functions import FunctionSignature
from svir.core.model.parts import ToolCall, ToolResult
from svir.core.model.tool import Tool
from svir.core.model.values import tuple_of
from svir.core.runtime.threads import Threads
from svir.core.tools.mcp import McpTool, listed_tools
from svir.core.tools.results import returned


class ToolError(Exception):
    """Raise this in a tool to tell the model, rather than your caller, what went wrong."""


class Tools(Sequence[Tool]):
    """Functions that a model may call. Pass it as a request's `tools`, then `run` its calls.

    A function may be async or plain. A `str` that it returns is the result. It may also return an
    attachment, or a list of strings and attachments. Anything else is sent as JSON. Two `Tools`
    add with `+`.
    """

    def __init__(self, *functions: Callable[..., object]) -> None:
        self._tools: tuple[Tool, ...] = ()
        self._runners: dict[str, _Runner] = {}
        for function in functions:
            runner = functools.partial(_run_function, function, FunctionSignature(function))
            self._add(Tool.from_function(function), runner)

    @classmethod
    async def from_mcp(cls, session: Any) -> Self:
        """The tools of an initialized MCP `ClientSession` or `Client`, which `run` calls through.

        In a name, a character that model APIs refuse becomes `_`.
        """
        tools = cls()
        async for each in listed_tools(session):
            tools._add(each.tool, functools.partial(_run_remote, each))
        return tools

    def _add(self, tool: Tool, runner: "_Runner") -> None:
        if tool.name in self._runners:
            raise ConfigError(f"Two tools are named {tool.name}. Rename one.")
        self._tools += (tool,)
        self._runners[tool.name] = runner

    def __add__(self, other: "Tools") -> "Tools":
        if not isinstance(other, Tools):
            return NotImplemented
        both = Tools()
        for tools in (self, other):
            for tool in tools:
                both._add(tool, tools._runners[tool.name])
        return both

    async def run(
        self,
        calls: Iterable[ToolCall],
        *,
        on_error: Callable[[ToolCall, Exception], str | Awaitable[str]] | None = None,
    ) -> list[ToolResult]:
        """Run the calls at once, plain functions in threads, and return their results in order.

        An unknown tool, arguments that don't fit and a raised `ToolError` each become a result
        with `is_error`. Without `on_error`, any other exception cancels the remaining calls and is
        raised here.

        Args:
            on_error: `on_error(call, exception)`, plain or async, returns the text to show the
                model for any other exception. That call gets an `is_error` result, and the other
                calls finish. If `on_error` itself raises, they are cancelled.
        """
        calls = tuple_of(ToolCall, calls, "calls")
        if on_error is not None and not callable(on_error):
            raise ConfigError(f"on_error must be a function, not {type(on_error).__name__}.")
        # The loop's own executor has few threads, and slow tools would hold up its DNS look-ups.
        threads = Threads(len(calls) or 1)
        tasks = [asyncio.create_task(self._run(call, threads, on_error)) for call in calls]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                if not task.cancelling():
                    task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(
        self, call: ToolCall, threads: Threads, on_error: "_ErrorHandler | None"
    ) -> ToolResult:
        try:
            if call.name not in self._runners:
                known = ", ".join(self._runners)
                raise ToolError(f"There is no tool named {call.name!r}. The tools are: {known}.")
            return await self._runners[call.name](call, threads)
        except ToolError as error:
            message = str(error)
        except Exception as error:
            if on_error is None:
                raise
            message = await _describe_error(on_error, call, error)
        return ToolResult(call_id=call.id, content=message, is_error=True)

    @overload
    def __getitem__(self, index: int) -> Tool: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Tool]: ...
    def __getitem__(self, index: int | slice) -> Tool | Sequence[Tool]:
        return self._tools[index]

    def __len__(self) -> int:
        return len(self._tools)

    def __repr__(self) -> str:
        return f"Tools({', '.join(self._runners)})"


_Runner = Callable[[ToolCall, Threads], Awaitable[ToolResult]]
_ErrorHandler = Callable[[ToolCall, Exception], str | Awaitable[str]]


async def _describe_error(on_error: _ErrorHandler, call: ToolCall, error: Exception) -> str:
    result = on_error(call, error)
    message = await result if inspect.isawaitable(result) else result
    if not isinstance(message, str):
        raise ConfigError(
            f"on_error must return the text to show the model, not {type(message).__name__}."
        ) from error
    return message


async def _run_function(
    function: Callable[..., object], signature: FunctionSignature, call: ToolCall, threads: Threads
) -> ToolResult:
    try:
        bound = functools.partial(function, **signature.arguments(call))
    except InvalidDataError as error:
        raise ToolError(str(error)) from error
    value = bound() if inspect.iscoroutinefunction(bound) else await threads.run(bound)
    return returned(call, await value if inspect.isawaitable(value) else value)


async def _run_remote(tool: McpTool, call: ToolCall, threads: Threads) -> ToolResult:
    return await tool.run(call)
