"""The life of a channel, as one table.

A channel has a source, which produces events, and a reader, which takes them. Two things end, and
they do so in either order. The *source* returns when it has produced everything. The *stream* ends
when the reader reaches the last item, or when somebody closes or aborts it. Cleanup begins once
both have happened.

    NEW ──start──▶ RUNNING ──return──▶ FINISHED ──end──▶ CLEANING ──cleaned──▶ ENDED
                    │   │                 ▲                 ▲
                    │   └─fail─▶ FAILING ─┘ return          │ return
                    │               └─end─▶ STOPPING ───────┘
                    └──────────end────────────▲

Only `fail` and `end` out of RUNNING cancel the source, and nothing leads back to RUNNING. So a
source is cancelled at most once, and an `await` in its cleanup runs to the end.
"""

from enum import IntEnum, auto


class State(IntEnum):  # Each step looks one up, and a plain Enum is slow to hash.
    NEW = auto()
    RUNNING = auto()
    FAILING = auto()  # The source is being cancelled, and the events before that are still good.
    FINISHED = auto()  # The source has returned or raised, and its events may still be read.
    STOPPING = auto()  # The stream has ended, and the source is being cancelled.
    CLEANING = auto()  # The end callbacks are running.
    ENDED = auto()


# A step that a state does not list changes nothing: whoever ends a stream second is too late.
TRANSITIONS: dict[State, dict[str, State]] = {
    State.NEW: {"start": State.RUNNING, "end": State.CLEANING},
    State.RUNNING: {"return": State.FINISHED, "fail": State.FAILING, "end": State.STOPPING},
    State.FAILING: {"return": State.FINISHED, "end": State.STOPPING},
    State.FINISHED: {"end": State.CLEANING},
    State.STOPPING: {"return": State.CLEANING},
    State.CLEANING: {"cleaned": State.ENDED},
    State.ENDED: {"late callback": State.CLEANING},
}
