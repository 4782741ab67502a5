"""Prints the oldest version of each dependency that pyproject.toml allows, as pip's constraints."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
groups = [project["dependencies"], *project["optional-dependencies"].values()]
for requirement in sorted({requirement for group in groups for requirement in group}):
    if floor := re.fullmatch(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)(?:,.*)?", requirement):
        print(f"{floor[1]}=={floor[2]}")
    elif not requirement.startswith(project["name"]):
        sys.exit(f"{requirement!r} should name its oldest version, as in numpy>=2.2.5")
