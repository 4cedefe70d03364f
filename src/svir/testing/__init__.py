"""Stand-ins for a model server, and a check of the rules that every layer must keep."""

from svir.testing.check import check_layer
from svir.testing.fake_service import FakeService
from svir.testing.server import FakeServer, ReceivedRequest, Reply

__all__ = ["FakeServer", "FakeService", "ReceivedRequest", "Reply", "check_layer"]
