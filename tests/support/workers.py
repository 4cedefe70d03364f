"""Worker processes that begin their work at the same moment, however slowly each one starts."""

import subprocess
from contextlib import ExitStack, contextmanager


@contextmanager
def ready_workers(commands):
    """Start the processes. Each prints a line once it is ready, and then waits for a line."""
    with ExitStack() as stack:
        workers = []
        for command in commands:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            workers.append(stack.enter_context(subprocess.Popen(command, **pipes)))
            stack.callback(workers[-1].kill)
        assert all(each.stdout.readline() for each in workers)
        yield workers


def release(worker):
    worker.stdin.write(b"\n")
    worker.stdin.flush()


def run_together(workers):
    """Let the workers go, and return all that they printed once they have ended well."""
    for each in workers:
        release(each)
    output = b"".join(each.stdout.read() for each in workers)
    assert [each.wait() for each in workers] == [0] * len(workers)
    return output
