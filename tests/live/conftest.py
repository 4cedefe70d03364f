"""The server and the models that `scripts/local-model` names in the environment."""

import fcntl
import os

import pytest

from tests.support import unavailable

START_ONE = 'eval "$(scripts/local-model)"'


@pytest.fixture
def url(tmp_path_factory):
    """The server answers one call at a time, so tests in parallel workers take turns with it."""
    url = os.environ.get("SVIR_URL") or unavailable(f"No model server. Start one: {START_ONE}")
    with (tmp_path_factory.getbasetemp().parent / "model-server.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield url


@pytest.fixture
def model(url):
    """A model that writes text, which may be nonsense."""
    return os.environ["SVIR_MODEL"]


@pytest.fixture
def instructed_model(model, request):
    """A model that follows instructions. Ask for it only if the test depends on what is said."""
    if model == "distilgpt2":
        pytest.skip(f"The hub did not serve SmolLM2, which {request.node.name} needs.")
    return model


@pytest.fixture
def embedding_model(url, request):
    return os.environ.get("SVIR_EMBEDDING_MODEL") or pytest.skip(
        f"The hub did not serve an embedding model, which {request.node.name} needs."
    )
