"""Links that every user of every system may make."""

import shutil
import sys
from pathlib import Path


def link(target: Path, place: Path) -> None:
    """Windows allows symbolic links only with a privilege, so there a folder gets a junction, and a file a copy."""
    if sys.platform != "win32":
        place.symlink_to(target)
    elif target.is_dir():
        import _winapi

        _winapi.CreateJunction(str(target), str(place))
    elif target.exists():
        shutil.copy2(target, place)
