"""Child processes that import this very copy of Tidefeed, and nothing from the working folder."""

import os
import sys
from pathlib import Path


def command_and_variables(module: str, *arguments: object) -> tuple[list[str], dict[str, str]]:
    paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    return [sys.executable, "-P", "-m", module, *map(str, arguments)], variables
