"""One layer whose `snapshot` raises does not hide the state of the others."""

from svir import Client
from svir.layers import CircuitBreaker
from svir.testing import FakeService


def test_a_snapshot_method_that_raises_is_named():
    class Recorder:
        def wrap(self, inner):
            return inner

        def snapshot(self, path):
            """Has another purpose, and only shares the name."""

    recorder, breaker, _ = Client(FakeService(), [Recorder(), CircuitBreaker()]).snapshot()
    assert recorder == {"layer": "Recorder", "error": "TypeError"}
    assert breaker["state"] == "closed"
