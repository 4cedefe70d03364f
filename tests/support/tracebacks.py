import io
import logging
import traceback

import structlog
from rich.console import Console
from rich.traceback import Traceback


def shown_by_loggers(error):
    info = type(error), error, error.__traceback__.tb_next  # Not the test's own frame.
    console = Console(file=io.StringIO(), width=500)
    console.print(Traceback.from_exception(*info, show_locals=True))
    plain = traceback.TracebackException(*info, capture_locals=True)
    as_json = structlog.processors.dict_tracebacks(logging.getLogger(), "", {"exc_info": info})
    return console.file.getvalue() + "".join(plain.format()) + str(as_json)
