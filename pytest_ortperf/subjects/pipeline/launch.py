"""Starting workers on a side. This imports little, so that the first worker can start early."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from ...backends.protocol import Backend, Start
from ...backends.python import PythonBackend
from ...host.workspace import Workspace
from ...sides.environment import Recipe, environment_for
from ...sides.side import Side


def python_backend(backend: Backend) -> PythonBackend:
    """A user's code never runs in a browser."""
    return cast(PythonBackend, backend)


def todays_side(backend: Backend, root: Path, space: Workspace) -> Side:
    recipe = Recipe(python_backend(backend).python)
    environment = environment_for(recipe, space)
    return Side(root, environment.python, environment.variables(recipe))


def launch_on(side: Side, backend: Backend, preload: Sequence[str]) -> tuple[Backend, Start]:
    """The modules `preload` are imported before anything is counted."""
    on_the_side = replace(python_backend(backend), python=side.python, runtime_folders=())
    return on_the_side, Start({**side.variables, "ORTPERF_PRELOAD": " ".join(preload)})
