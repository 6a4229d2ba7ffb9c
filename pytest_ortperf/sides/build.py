"""Running the project's build on the old side."""

import os
import subprocess
import sys
import tempfile

from ..host.spawn import child_environment
from ..host.workspace import Workspace
from ..worker.system import fence
from .side import Side

_MOST_SECONDS = 3600


def run_build(command: str, side: Side, folder: str, space: Workspace) -> str:
    """Run it in a shell, in that folder of the side's tree. Returns why it failed, or nothing."""
    variables = {**child_environment(), **side.variables}
    variables["PATH"] = os.path.dirname(side.python) + os.pathsep + variables.get("PATH", os.defpath)
    is_fenced = fence.VARIABLE in variables
    with tempfile.TemporaryFile(dir=space.folder) as log:
        process = subprocess.Popen(
            [sys.executable, "-I", fence.__file__, "/bin/sh", "-c", command] if is_fenced else command,
            shell=not is_fenced,
            cwd=side.tree / folder if (side.tree / folder).is_dir() else side.tree,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            if not space.adopt(process.pid).wait(_MOST_SECONDS):
                return f"it took over {_MOST_SECONDS} s"
        finally:
            space.kill(process.pid)
            process.wait()
        log.seek(0)
        last_lines = log.read().decode(errors="replace").strip().splitlines()[-3:]
    if process.returncode == 0:
        return ""
    return f"it exited with code {process.returncode}: {' / '.join(last_lines)[-400:]}"
