"""The package, installed alone outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.download
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_the_examples(tmp_path, source):
    def run(*command):
        return subprocess.run(command, cwd=examples, check=True, capture_output=True, text=True).stdout

    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("node_*", "__*"))
    programs = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    run(sys.executable, "-m", "venv", programs.parent)
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        (target,) = tmp_path.glob("*.whl")
    run(programs / "pip", "install", target)
    flags = [f"--ortperf-report={examples / name}" for name in ("r.html", "r.json")]
    assert "5 passed" in run(programs / "python", "demo.py", "--ortperf-tolerance=80%", "-k", "not http", *flags)
    assert "test_classifier" in run(programs / "ortperf", "report", "r.json")
    assert list(programs.parent.rglob("pytest_ortperf/worker/web/page.mjs"))
    if shutil.which("chromium") and (web := ROOT / "node_modules/onnxruntime-web").exists():
        run(programs / "pip", "install", "playwright")
        in_browser = ["--ortperf-browser=chromium", f"--ortperf-web-runtime={web}", "--ortperf-baseline=none.json"]
        run(programs / "python", "models.py")
        assert "1 passed" in run(programs / "pytest", "--ortperf-update", "-k", "attention and 64", *in_browser)
    assert list(programs.parent.rglob("pytest_ortperf/py.typed"))
