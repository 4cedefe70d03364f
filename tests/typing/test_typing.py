import subprocess
import sys
from pathlib import Path

from tests.support import ROOT


def test_a_users_program_checks_under_strict_mypy(tmp_path):
    program = Path(__file__).with_name("program.py")
    cache = f"--cache-dir={ROOT / '.mypy_cache/users-program'}"
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", cache, program]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
