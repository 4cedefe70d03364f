import pytest
from structlog.testing import capture_logs

from svir.testing import FakeServer
from tests.layers.conftest import valkey  # noqa: F401
from tests.support.company import Company, costing


@pytest.fixture
def log():
    with capture_logs() as lines:
        yield lines


@pytest.fixture
def company(tmp_path, monkeypatch, log):
    return Company(tmp_path, monkeypatch)


@pytest.fixture
async def upstream():
    """A model server whose every answer costs $2."""
    async with FakeServer(lambda request: costing(2)) as server:
        yield server
