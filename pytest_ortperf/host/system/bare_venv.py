"""Describing the running interpreter, and making an empty virtual environment for it.

Another interpreter runs this file as a script.
"""

import json
import os
import platform
import sys
import sysconfig
import venv
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any


def describe() -> dict[str, Any]:
    return {
        "python": sys.executable,
        "prefix": sys.prefix,
        "scripts": sysconfig.get_path("scripts"),
        "paths": sys.path,
        "version": sys.version_info[:2],
        "abi": f"{EXTENSION_SUFFIXES[0].split('.')[1]}-{platform.machine()}",
    }


def create(folder: str) -> list[str]:
    """Returns its interpreter and its site-packages."""
    venv.create(folder, symlinks=os.name != "nt")
    if os.name == "nt":
        return [os.path.join(folder, "Scripts", "python.exe"), os.path.join(folder, "Lib", "site-packages")]
    version = f"python{sys.version_info[0]}.{sys.version_info[1]}{'t' if 't' in sys.abiflags else ''}"
    return [os.path.join(folder, "bin", "python"), os.path.join(folder, "lib", version, "site-packages")]


if __name__ == "__main__":
    print(json.dumps(create(sys.argv[1]) if sys.argv[1:] else describe()))
