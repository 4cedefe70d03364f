"""How pytest runs the suite: in how many processes, with which markers, and which may skip."""

import gc
import os
import re
from collections import Counter
from pathlib import Path

import pytest

MARKED_BY_PATH = {
    "live": "tests/live/*.py",
    "recordings": "test_record[ei]*.py",  # test_recordings.py and test_recorded_*.py
}
# The only reasons for a skip where every server and the recordings are promised.
EXCUSED_SKIPS = re.compile(
    r"The hub did not serve|local-model llama\.cpp|Python 3\.\d+|no git history"
)


def pytest_addoption(parser):
    parser.addoption(
        "--sample",
        action="store_true",
        help="unless tests are chosen, run only a sample of the simulations and recordings",
    )


def pytest_configure(config):
    options = config.option
    if options.file_or_dir or options.keyword or options.markexpr or options.lf:
        options.sample = False
    gc.set_threshold(100_000)  # At the default of 700, imports and simulations mostly collect.


@pytest.hookimpl(tryfirst=True)
def pytest_xdist_auto_num_workers(config):
    """Choose the number of workers. With none, a few tests start sooner and `-s` shows output."""
    options = config.option
    only_files = all(Path(each.partition("::")[0]).is_file() for each in config.args)
    if only_files or options.keyword or options.lf or options.capture == "no":
        return 0
    is_whole_suite = not (options.file_or_dir or options.markexpr)
    # Many tests wait for a socket or a process, so two more workers than cores keep the cores busy.
    return (os.cpu_count() or 1) + 2 if is_whole_suite else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        for marker, pattern in MARKED_BY_PATH.items():
            if item.path.match(pattern):
                item.add_marker(marker)
    if config.option.sample:
        keep_a_sample(config, items)


def keep_a_sample(config, items):
    """Keep every seventh case of each long test, and its first two, which may be the engines."""
    seen, kept, left_out = Counter(), [], []
    for item in items:
        test = item.nodeid.partition("[")[0]
        seen[test] += 1
        is_long = any(map(item.get_closest_marker, ("simulation", "recordings")))
        (left_out if is_long and seen[test] > 2 and seen[test] % 7 else kept).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=left_out)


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
