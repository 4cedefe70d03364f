"""Every name here is a promise: add to these lists, and never take away."""

import ast
import graphlib
import subprocess
import sys

import pytest

import svir
import svir.layers
import svir.server
import svir.testing
from tests.support import ROOT

SOURCE = ROOT / "src/svir"
PUBLIC = {
    svir: """
        AttachmentError AuthenticationError BadRequestError BlockingClient BlockingStream Charge
        Citation Client ClosedError Completed Completion ConfigError ContentFilterError
        ContextOverflowError Document Embeddings Error ErrorKind Event EventStream FinishReason
        Image InvalidDataError Layer Limits Message Model Native Opaque Outcome Part Progress
        ProtocolError QuotaExhaustedError RateLimitedError Reasoning ReasoningSource RejectedError
        Request Response ResponseLimitError Route Schema ServerError Service Signature Text TextFile
        TimedOutError Timing Tool ToolCall ToolCallDelta ToolError ToolResult Tools TransportError
        TruncatedStreamError UnsupportedError Usage current_route layer
    """,
    svir.layers: """
        AdaptiveLimit Attempt Auth Balance CircuitBreaker ConcurrencyLimit Fallback Hedge Logging
        Price Prices RateLimit RateStore RedisStore Reservation Retry RetryBudget Router SpendLimit
        SqliteStore Timeout Token Tracing call_with_end note on_note server_failed standard
    """,
    svir.server: "Gateway http_client",
    svir.testing: "FakeServer FakeService ReceivedRequest Reply check_layer",
}


@pytest.mark.parametrize("module", PUBLIC)
def test_the_public_names_are_exactly_these(module):
    assert sorted(module.__all__) == PUBLIC[module].split()


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_name_has_a_docstring_of_its_own(module):
    for name in set(module.__all__) - {"Event"}:
        docstring = getattr(module, name).__doc__
        assert docstring and not docstring.startswith(f"{name}("), name


def imports_in(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def imports_of(folder):
    return [name for file in (SOURCE / folder).rglob("*.py") for name in imports_in(file)]


def test_no_import_is_circular():
    def name_of(file):
        return ".".join(file.relative_to(SOURCE.parent).with_suffix("").parts)

    files = SOURCE.rglob("*.py")
    graph = {name_of(each).removesuffix(".__init__"): set(imports_in(each)) for each in files}
    assert set(graph) <= set(graphlib.TopologicalSorter(graph).static_order())


def test_layers_reach_the_core_only_through_the_kit_and_their_helpers():
    files = SOURCE.glob("layers/**/*.py")
    reaching = [f for f in files if any(each.startswith("svir.core") for each in imports_in(f))]
    assert {f.name for f in reaching if f.parent.name != "_helpers"} == {"kit.py"}


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("core", ("svir.layers", "svir.server", "svir.testing")),
        ("core/model", ("asyncio", "httpx", "svir.core.wire", "svir.core.transport")),
        ("core/wire", ("asyncio", "httpx", "svir.core.transport", "svir.core.client")),
        ("core/transport", ("svir.core.client",)),
        ("core/runtime", ("svir.core.stream", "svir.core.call", "svir.core.transport")),
        ("core/stream", ("svir.core.call", "svir.core.transport", "svir.core.wire")),
        ("layers", ("svir.testing",)),
    ],
)
def test_imports_run_one_way(folder, forbidden):
    assert [name for name in imports_of(folder) if name.startswith(forbidden)] == []


def test_optional_packages_are_not_imported_until_they_are_used():
    code = "import sys, svir, svir.layers, svir.server, svir.testing; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {
        "botocore",
        "google",
        "pydantic",
        "aiohttp",
        "redis",
        "httpx",
        "structlog",
        "opentelemetry",
    }.isdisjoint(loaded)
