"""What a layer needs beyond `Service` and `EventStream`. The built-in layers are written on it."""

from svir.core.call.attempt import Attempt
from svir.core.call.listeners import broadcast_note, on_note
from svir.core.call.rewrite_answer import rewrite_answer
from svir.core.call.with_end import call_with_end
from svir.core.health import server_failed
from svir.core.notes import note
from svir.core.reply_headers import set_reply_header
from svir.core.stream.shared import SharedStream
from svir.core.wire.errors.waits import seconds_until_reset

__all__ = [
    "Attempt",
    "SharedStream",
    "broadcast_note",
    "call_with_end",
    "note",
    "on_note",
    "rewrite_answer",
    "seconds_until_reset",
    "server_failed",
    "set_reply_header",
]
