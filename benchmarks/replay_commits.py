"""The last commits of a real repository, as pull requests that gate one of its tests; and then two planted changes.

Give it a clone, and the command with which that project's own CI installs it. Each step is gated with the flags of
docs/ci.md. A step that is red or improved is then accepted by an update.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common

# After each call of the function, its thread works for 15% of the CPU time that the call took.
SLOWER = """
def _planted(*arguments, _call={function}, **keywords):
    import time
    began = time.process_time()
    returned = _call(*arguments, **keywords)
    end = time.thread_time() + 0.15 * (time.process_time() - began)
    while time.thread_time() < end:
        pass
    return returned
{function} = _planted
"""
LARGER = '\n_planted = b"x" * 30 * 2**20\n'
DEPENDENCY_FILES = ("pyproject.toml", "setup.py", "requirements.txt", "poetry.lock", "uv.lock")


class Replay:
    def __init__(self, given, scratch):
        self.given = given
        self.folder = scratch / "repository"
        home = scratch / "environment"
        self.variables = os.environ | {"VIRTUAL_ENV": str(home), "PATH": f"{home}/bin:{os.environ['PATH']}"}
        self.installed = None
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run(["git", "init", "-q", "-b", "main", self.folder], check=True)
        (self.folder / ".git/info/exclude").write_text("report.json\n")
        self.run(f"git fetch -q {given.repository.resolve()} '+refs/*:refs/upstream/*'")

    def run(self, command):
        done = subprocess.run(command, shell=True, cwd=self.folder, env=self.variables, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        return done.stdout

    def commit(self):
        self.run("git add -A && git -c user.name=b -c user.email=b@example.invalid commit -qm step --allow-empty")

    def check_out(self, commit):
        self.run(f"git read-tree -u --reset {commit}")
        self.run("git checkout -q HEAD -- '*ortperf-baseline*' || true")
        if self.given.add:
            shutil.copy(self.given.add, self.folder / "tests")
        if self.given.mark:
            file, _, test = self.given.mark.partition("::")
            source = (self.folder / file).read_text()
            (self.folder / file).write_text(re.sub(rf"(?m)^def {test}\(", r"@pytest.mark.ortperf\n\g<0>", source))
        files = [(self.folder / name).read_bytes() for name in DEPENDENCY_FILES if (self.folder / name).exists()]
        if files != self.installed:
            self.run(self.given.install)
            self.run(f"{self.given.installer} {Path(__file__).resolve().parents[1]}")
            self.installed = files
        self.commit()

    def gate(self, step, *flags):
        command = ["python", "-m", "pytest", "--ortperf", "--ortperf-fetch", "--ortperf-report=report.json"]
        (self.folder / "report.json").unlink(missing_ok=True)
        began = time.perf_counter()
        done = subprocess.run(
            [*command, *flags, *self.given.pytest], cwd=self.folder, env=self.variables, capture_output=True, text=True
        )
        results = json.loads((self.folder / "report.json").read_text())["results"] if done.returncode < 2 else []
        if not results or (done.returncode and results[0]["verdict"] != "regressed"):
            print(done.stdout[-3000:] + done.stderr[-1000:])
        checks = [check for result in results for check in result["checks"]]
        row = {
            "step": step,
            "red": done.returncode != 0,
            "verdicts": [result["verdict"] for result in results],
            "regressed": [check["metric"] for check in checks if check["verdict"] == "regressed"],
            "ratios": {check["metric"]: check["ratio"] for check in checks},
            "seconds": round(time.perf_counter() - began, 1),
        }
        print(json.dumps(row), flush=True)
        return row

    def accept(self):
        self.gate("update", "--ortperf-update")
        self.commit()

    def steps(self):
        commits = self.run(f"git rev-list --first-parent --reverse -n {self.given.commits + 1} {self.given.last}")
        first, *rest = commits.split()
        self.check_out(first)
        self.accept()
        for commit in rest:
            self.check_out(commit)
            row = self.gate(commit[:7])
            if row["red"] or "improved" in row["verdicts"]:
                self.accept()
            yield row

    def plant(self, load):
        file, _, functions = self.given.plant.partition("::")
        source = (self.folder / file).read_text()
        slower = [SLOWER.format(function=function) for function in functions.split(",")]
        (self.folder / file).write_text("".join([source, *slower, LARGER]))
        with common.load(load):
            row = self.gate(f"planted, {load}")
        (self.folder / file).write_text(source)
        return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("--last", required=True, help="the last commit")
    parser.add_argument("--commits", type=int, default=10)
    parser.add_argument("--install", required=True, help="a shell command, run when the dependency files change")
    parser.add_argument("--installer", default="pip install --quiet", help="installs this plugin")
    parser.add_argument("--mark", metavar="FILE::TEST", help="give the marker to a test of the project")
    parser.add_argument("--add", metavar="FILE", help="a test of your own, to copy into tests/")
    parser.add_argument("--plant", metavar="FILE::FUNCTION,...", required=True, help="those that do the work")
    parser.add_argument("--plants", type=int, default=7, help="planted runs under each load")
    parser.add_argument("--loads", nargs="+", default=common.LOADS)
    parser.add_argument("--pytest", nargs=argparse.REMAINDER, default=[], help="arguments that select the test")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        replay = Replay(given, Path(scratch))
        steps = list(replay.steps())
        seconds = statistics.median(step["seconds"] for step in steps)
        print(f"{sum(step['red'] for step in steps)} of {len(steps)} steps were red; the median took {seconds} s")
        # Each plant must be named by its own metric, so one run tries both.
        rows = [replay.plant(load) for load in given.loads for _ in range(given.plants)]
        for name, metrics in (("15%", {"infer"}), ("30 MB", {"ram", "serving_ram"})):
            caught = sum(not metrics.isdisjoint(row["regressed"]) for row in rows)
            print(f"a planted {name} was caught in {caught} of {len(rows)}")


if __name__ == "__main__":
    main()
