import logging
import traceback

import structlog
from rich.traceback import Traceback


def shown_by_loggers(error):
    """All the text that rich, the standard library and structlog take from an error's frames."""
    info = type(error), error, error.__traceback__.tb_next  # Not the test's own frame.
    # This is the data that rich prints. Highlighting the source around it would take seconds.
    by_rich = Traceback.extract(*info, show_locals=True)
    plain = traceback.TracebackException(*info, capture_locals=True)
    as_json = structlog.processors.dict_tracebacks(logging.getLogger(), "", {"exc_info": info})
    return repr(by_rich) + "".join(plain.format()) + str(as_json)
