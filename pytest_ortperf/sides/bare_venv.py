"""Making an empty virtual environment for the running interpreter. Another interpreter runs this file as a script."""

import json
import os
import sys
import sysconfig
import venv
from typing import Any


def create(folder: str) -> dict[str, Any]:
    """Returns where things are, in the running environment and in the new one."""
    venv.create(folder, symlinks=os.name != "nt")
    if os.name == "nt":
        python = os.path.join(folder, "Scripts", "python.exe")
        site = os.path.join(folder, "Lib", "site-packages")
    else:
        python = os.path.join(folder, "bin", "python")
        version = f"python{sys.version_info[0]}.{sys.version_info[1]}{'t' if 't' in sys.abiflags else ''}"
        site = os.path.join(folder, "lib", version, "site-packages")
    return {
        "python": sys.executable,
        "prefix": sys.prefix,
        "scripts": sysconfig.get_path("scripts"),
        "paths": sys.path,
        "new_python": python,
        "new_site": site,
    }


if __name__ == "__main__":
    print(json.dumps(create(sys.argv[1])))
