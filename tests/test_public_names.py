"""Every name here is a promise: add to these lists, and never take away."""

import subprocess
import sys

import pytest

import svir
import svir.layers
import svir.server
import svir.testing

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
        AdaptiveLimit Attempt Auth Balance Buffer Cache CircuitBreaker ConcurrencyLimit FairQueue
        Fallback FitContext Guard Hedge KeyValueStore Logging Mask MemoryStore Price Prices
        PromptPrefix RateLimit RateStatus RateStore RedisStore Reservation Retry RetryBudget Router
        SharedStream SpendLimit SpendStatus SqliteStore Timeout Token Tracing broadcast_note
        call_with_end find_sensitive note on_note rewrite_answer seconds_until_reset server_failed
        set_reply_header standard
    """,
    svir.server: "Gateway blocking_http_client http_client",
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
