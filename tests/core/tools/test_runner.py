import asyncio
import functools
import threading
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, Literal

import pydantic
import pytest

from svir import ConfigError, Request, Tool, ToolCall, ToolError, ToolResult, Tools


@dataclass
class Place:
    port: str


def tide(place: Place, unit: Literal["m", "ft"] = "m") -> dict:
    """Look up the tide.

    Args:
        place: Where to
            look.
        unit: Of the height.
    """
    if place.port == "Atlantis":
        raise ToolError("No such port.")
    return {"port": place.port, "unit": unit}


def call(name, arguments="", id="c"):
    return ToolCall(id=id, name=name, arguments=arguments)


def test_a_tool_is_read_from_the_signature_and_the_docstring():
    tool = Tool.from_function(tide)
    assert (tool.name, tool.description) == ("tide", "Look up the tide.")
    assert tool.schema["required"] == ["place"]
    assert tool.schema["properties"]["place"]["description"] == "Where to look."
    assert sorted(tool.schema["properties"]["unit"]["enum"]) == ["ft", "m"]
    assert Request("m", tools=Tools(tide)).tools == (tool,)


@pytest.mark.parametrize(
    "docstring",
    ["Do.\n\n:param a: The first.", "Do.\n\nParameters\n----------\na : int\n    The first."],
)
def test_sphinx_and_numpy_docstrings_describe_arguments_too(docstring):
    def function(a: int): ...

    function.__doc__ = docstring
    tool = Tool.from_function(function)
    assert (tool.description, tool.schema["properties"]["a"]["description"]) == (
        "Do.",
        "The first.",
    )


async def test_arguments_arrive_as_their_types_and_results_leave_as_json():
    results = await Tools(tide).run([call("tide", '{"place": {"port": "Brest"}}')])
    assert results == [ToolResult(call_id="c", content='{"port":"Brest","unit":"m"}')]


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        (call("wind"), "no tool named 'wind'"),
        (call("tide", '{"place": '), "cannot be read"),
        (call("tide", "{}"), "place"),
        (call("tide", '{"place": {"port": 1}}'), "str"),
        (call("tide", '{"place": {"port": "a"}, "when": 1}'), "when"),
        (call("tide", '{"place": {"port": "Atlantis"}}'), "No such port."),
    ],
)
async def test_the_models_mistakes_are_results_for_the_model(bad, named):
    [result] = await Tools(tide).run([bad])
    assert result.is_error and named in result.content


async def test_calls_run_at_once_and_results_keep_their_order():
    together = threading.Barrier(40, timeout=10)

    def meet(number: int) -> str:
        together.wait()
        return str(number)

    results = await Tools(meet).run([call("meet", f'{{"number": {n}}}') for n in range(40)])
    assert [result.content for result in results] == [str(n) for n in range(40)]


async def test_any_other_exception_is_the_callers_and_stops_the_other_calls():
    stopped = []

    async def slow():
        try:
            await asyncio.sleep(60)
        finally:
            stopped.append(True)

    async def broken():
        raise KeyError("bug")

    with pytest.raises(KeyError):
        await Tools(slow, broken).run([call("slow"), call("broken")])
    assert stopped


async def test_the_model_cannot_set_what_a_partial_has_bound():
    def orders(tenant: str, limit: int = 1) -> str:
        return tenant

    tools = Tools(functools.partial(orders, tenant="acme"))
    assert list(tools[0].schema["properties"]) == ["limit"]
    own, other = await tools.run([call("orders"), call("orders", '{"tenant": "evil"}')])
    assert (own.content, other.is_error) == ("acme", True)


@pytest.mark.parametrize("functions", [(lambda: 1,), (tide, tide), (print,)])
def test_a_function_that_cannot_be_a_tool_is_a_config_error(functions):
    with pytest.raises(ConfigError):
        Tools(*functions)


async def test_a_tool_that_raises_stop_iteration_does_not_hang():
    def look() -> str:
        return next(iter([]))

    with pytest.raises(RuntimeError, match="StopIteration"):
        await Tools(look).run([ToolCall(id="c", name="look", arguments="{}")])


async def test_a_pydantic_field_on_a_parameter_is_described_and_enforced():
    def wait(hours: Annotated[int, pydantic.Field(ge=1, description="How long.")]) -> int:
        return hours

    tools = Tools(wait)
    node = tools[0].schema["properties"]["hours"]
    assert (node["minimum"], node["description"]) == (1, "How long.")
    calls = [ToolCall(id="c", name="wait", arguments=f'{{"hours": {n}}}') for n in (0, 1)]
    assert [result.is_error for result in await tools.run(calls)] == [True, False]


def test_common_mistakes_with_tools_name_their_fix():
    def query(connection: threading.Thread) -> str: ...

    with pytest.raises(ConfigError, match=r"tool query.*partial"):
        Tools(query)
    with pytest.raises(ConfigError, match="`def`"):
        Tools(lambda: 1)
    with pytest.raises(ConfigError, match=r"svir\.Tools"):
        Request("m", tools=[query])
    with closing(Tools().run([])) as unawaited, pytest.raises(ConfigError, match="await"):
        Request("m").tool_results(unawaited)


def sink() -> str:
    raise OSError("/var/boat has a leak")


async def test_with_on_error_a_tool_that_raises_does_not_lose_the_other_results():
    has_failed, seen = asyncio.Event(), []

    async def moor() -> str:
        await has_failed.wait()
        return "Moored."

    def describe(call, error):
        seen.append((call.id, type(error)))
        has_failed.set()
        return "That failed."

    calls = [call("sink", id="a"), call("moor", id="b"), call("tide", "{", id="c")]
    failed, moored, mistake = await Tools(sink, moor, tide).run(calls, on_error=describe)
    assert failed == ToolResult(call_id="a", content="That failed.", is_error=True)
    assert moored == ToolResult(call_id="b", content="Moored.")
    assert mistake.is_error and seen == [("a", OSError)]


async def test_on_error_may_be_async_and_may_raise():
    async def describe(call, error):
        return type(error).__name__

    def give_up(call, error):
        raise error

    [result] = await Tools(sink).run([call("sink")], on_error=describe)
    assert result.content == "OSError"
    with pytest.raises(OSError, match="leak"):
        await Tools(sink).run([call("sink")], on_error=give_up)


@pytest.mark.parametrize("on_error", ["Failed.", lambda call, error: None])
async def test_on_error_must_be_a_function_that_returns_text(on_error):
    with pytest.raises(ConfigError, match="on_error must"):
        await Tools(sink).run([call("sink")], on_error=on_error)
