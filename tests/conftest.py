import asyncio
import gc
import os
import re

import pytest
import structlog
import trustme
from hypothesis import HealthCheck, settings

from tests.support.telemetry import Telemetry
from tests.support.virtual_time import make_time_virtual

pytest_plugins = ["tests.support.plugin"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def one_certificate_authority():
    """Spare each HTTP client the 60 ms that it takes to load the real ones, which no test needs."""
    with trustme.CA().cert_pem.tempfile() as path, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", path)
        yield


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in os.environ:
        if re.search("^(OPENAI|ANTHROPIC|GOOGLE|GEMINI|AWS|OTEL)_|_PROXY$", name, re.IGNORECASE):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    yield
    structlog.reset_defaults()


@pytest.fixture(params=["httpx", "aiohttp"])
def engine(request):
    return request.param


@pytest.fixture(params=["chat", "messages", "responses"])
def api(request):
    return request.param


@pytest.fixture(params=["gemini", "converse"])
def cloud(request):
    return request.param


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
async def loop_errors():
    reported = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: reported.append(context))
    return reported


@pytest.fixture
async def clock():
    """Makes time virtual, and gives a function for the seconds since the test began."""
    return make_time_virtual()


@pytest.fixture
def telemetry():
    return Telemetry()
