"""Another version of svir as a contender. `SVIR_EARLIER` names the `src` folder of its checkout."""

import os
import sys
from pathlib import Path

EARLIER = os.environ.get("SVIR_EARLIER")


def use_the_earlier_svir() -> None:
    """Make this process import that version, and fail if it gets any other."""
    folder = Path(EARLIER).resolve()
    sys.path.insert(0, str(folder))
    import svir

    if not Path(svir.__file__).is_relative_to(folder):
        sys.exit(f"SVIR_EARLIER must name a folder that holds the package svir, not {folder}.")
