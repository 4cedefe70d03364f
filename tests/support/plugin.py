"""How pytest runs the suite: in how many processes, with which markers, and which may skip."""

import gc
import os
import re
from pathlib import Path

import pytest

MARKED_BY_PATH = {
    "live": "tests/live/*.py",
    "recordings": "test_record[ei]*.py",  # test_recordings.py and test_recorded_*.py
}
# The only reasons for a skip where every server and the recordings are promised.
EXCUSED_SKIPS = re.compile(r"The hub did not serve|local-model llama\.cpp|Python 3\.\d+")


@pytest.hookimpl(tryfirst=True)
def pytest_xdist_auto_num_workers(config):
    """Run a few chosen tests in this process, where they start sooner and `-s` shows output."""
    options = config.option
    only_files = all(Path(each.partition("::")[0]).is_file() for each in config.args)
    if only_files or options.keyword or options.lf or options.capture == "no":
        return 0
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for marker, pattern in MARKED_BY_PATH.items():
            if item.path.match(pattern):
                item.add_marker(marker)


def pytest_collection_finish():
    # The SDKs and the recordings are millions of objects, which every full collection would walk.
    gc.collect()
    gc.freeze()


def pytest_sessionfinish(session):
    """Fail a CI run in which a test skipped for want of something that was promised."""
    promised = os.environ.get("SVIR_REQUIRE_SERVERS") and os.environ.get("SVIR_RECORDINGS")
    if not promised or hasattr(session.config, "workerinput"):
        return
    terminal = session.config.pluginmanager.get_plugin("terminalreporter")
    for report in terminal.stats.get("skipped", ()):
        _, _, reason = report.longrepr
        if not EXCUSED_SKIPS.search(reason):
            terminal.write(f"\n{report.nodeid} may not skip in CI. {reason}", red=True)
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
