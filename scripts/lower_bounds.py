"""Prints each of svir's dependencies and extras, pinned to its lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
for requirement in sum(project["optional-dependencies"].values(), project["dependencies"]):
    if bound := re.match(r"(.+?)>=([\d.]+)", requirement):
        print("==".join(bound.groups()))
