"""Usage: python3 dev.py example|test|lint [ARGUMENTS]. Sets up .venv (or $ORTPERF_VENV) first, if need be."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = Path(os.environ.get("ORTPERF_VENV") or ROOT / ".venv").resolve()
PYTHON = HOME / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
# The extras to install, the folder to run in, and the commands.
TASKS = {
    "example": ("[example]", "examples", ["demo"]),
    "test": ("[test]", ".", ["pytest -n auto --maxprocesses 4"]),
    "lint": ("[lint]", ".", ["ruff check .", "ruff format --check .", "mypy"]),
}


def run(folder, *arguments):
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    if code := subprocess.call([str(PYTHON), "-m", *arguments], cwd=ROOT / folder, env=environment):
        sys.exit(code)


def install(extras):
    stamp, wanted = HOME / f"installed{extras}", (ROOT / "pyproject.toml").read_bytes()
    if not PYTHON.exists():
        venv.create(HOME, with_pip=True, symlinks=os.name != "nt")
    if not stamp.exists() or stamp.read_bytes() != wanted:
        print(f"Installing into {HOME}", flush=True)
        run(".", "pip", "install", "--quiet", "--editable", f".{extras}")
        stamp.write_bytes(wanted)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    extras, folder, commands = TASKS[sys.argv[1]]
    install(extras)
    for command in commands:
        run(folder, *command.split(), *sys.argv[2:])
