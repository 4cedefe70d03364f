"""The kit's way to change an answer as it streams, without letting part of a match slip out."""

import inspect
from functools import partial

from svir.core.errors import ConfigError, Error
from svir.core.model.request import Request
from svir.core.model.values import expect_positive
from svir.core.service import Service
from svir.core.stream.event_stream import EventStream
from svir.core.stream.rewriting.answer import AnswerRewriter
from svir.core.stream.rewriting.held_events import Hold
from svir.core.stream.rewriting.matches import Detect, Matcher, Replace


async def rewrite_answer(
    inner: Service,
    request: Request,
    detect: Detect,
    replace: Replace,
    *,
    hold: Hold = 128,
    only_text_and_calls: bool = False,
) -> EventStream:
    """Call `inner`, and return its answer with every match replaced, as Guard and Mask do.

    Events are held back until they have been checked, and keep their order. It covers text,
    reasoning, calls' decoded arguments, citations, native parts, the completion and what a failing
    server says. Reasoning that changes loses its signature, and `logprobs` go, with a note. It
    returns once the first event is ready, so a failure while all is still held can be retried.

    Args:
        detect: `detect(text)`, plain or async, returns `(start, end, label)` for each match. It
            sees overlapping windows of the text, so it should only look. A plain function runs on
            the event loop.
        replace: `replace(value, label)` returns the text to write instead, or raises to refuse the
            answer. It is called only for matches that more text cannot change.
        hold: The length of the longest match. A longer one is held until it ends if its beginning
            matches by itself. Or a function, if you can tell where a match may begin: `hold(text)`
            returns how many characters at the end of the text have to wait.
        only_text_and_calls: Whether to leave all else in the answer as it is.
    """
    if not callable(detect) or not callable(replace) or inspect.iscoroutinefunction(replace):
        raise ConfigError("detect must be a function, and replace a plain function.")
    if not callable(hold):
        expect_positive(hold, "hold")
    if request.operation == "embeddings":
        return await inner.call(request)
    rewriter = AnswerRewriter(
        Matcher(detect, replace),
        hold,
        everything=not only_text_and_calls,
        is_json=request.response_format is not None,
    )
    try:
        stream = await inner.call(request)
    except Error as error:
        await rewriter.clean_error(error)
        raise
    return await stream._derive(partial(rewriter.relay, stream)).ready()
