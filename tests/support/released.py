"""An earlier release's source, from git history, to run beside today's in a subprocess."""

import io
import os
import subprocess
import zipfile

import pytest

from tests.support import ROOT

RELEASE = "7147e8b"


def released_environment(folder):
    """Unpack the release into a folder, and return an environment in which Python imports it."""
    command = "git", "archive", "--format=zip", RELEASE, "src"
    try:
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"This copy has no git history that reaches {RELEASE}.")
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        files.extractall(folder)
    return os.environ | {"PYTHONPATH": str(folder / "src")}
