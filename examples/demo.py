"""Gates a pull request to this folder, in a scratch repository. Other arguments go to pytest."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import models

GATE = ["pytest", "--ortperf-auto", "--ortperf-base=main"]
IGNORED = ["__pycache__", ".pytest_cache", "*.onnx"]


def commit_as_main(folder):
    # The user's own settings might ask for a name, a signature or a hook.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    identity = ["-c", "user.name=example", "-c", "user.email=example@example.invalid"]
    for words in (["init", "-q", "-b", "main"], ["add", "."], [*identity, "commit", "-qm", "Start"]):
        subprocess.run(["git", *words], cwd=folder, env=environment, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--extra-layers", type=int, default=0, help="Deepen the classifier, to see the gate fail.")
    given, for_pytest = parser.parse_known_args()
    if not shutil.which("git"):
        sys.exit("The example compares two commits, and so needs git.")
    with tempfile.TemporaryDirectory(prefix="ortperf-example-") as scratch:
        folder = Path(scratch, "examples")
        shutil.copytree(Path(__file__).parent, folder, symlinks=True, ignore=shutil.ignore_patterns(*IGNORED))
        models.export(folder)
        commit_as_main(folder)
        models.export(folder, seed=1, extra_layers=given.extra_layers)
        deepened = f", and the classifier has {given.extra_layers} more layers" if given.extra_layers else ""
        print(f"Since main, the models have been retrained{deepened}.\n$", *GATE, *for_pytest, flush=True)
        return subprocess.call([sys.executable, "-m", *GATE, *for_pytest], cwd=folder)


if __name__ == "__main__":
    sys.exit(main())
