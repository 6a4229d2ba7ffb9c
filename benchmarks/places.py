"""Calls that do nothing but use files, after a harmless edit. Each ratio should be 1, wherever the folders lie."""

import os
import tempfile
from pathlib import Path

import common

TESTS = """
import os, pathlib, pytest
FILES = sorted(pathlib.Path(__file__).parent.glob("data/*"))
@pytest.mark.ortperf
def test_read(): assert all([file.read_bytes() for file in FILES])
@pytest.mark.ortperf
def test_resolve(): assert all([file.resolve() for file in FILES])
@pytest.mark.ortperf
def test_write(tmp_path): (tmp_path / "file").write_text("text")
def test_command(ortperf): ortperf.command(["cat", *FILES])
"""
# Where the work tree lies, and the temporary folder that the gate is given.
PLACES = {
    "a shallow work tree": (".", tempfile.gettempdir()),
    "a deep work tree": ("a/b/c/d", tempfile.gettempdir()),
    "a temporary folder in memory": ("a/b/c/d", "/dev/shm"),
}

for title, (inner, temporary) in PLACES.items():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, inner)
        (folder / "data").mkdir(parents=True)
        for number in range(100):
            (folder / "data" / str(number)).write_text("text")
        (folder / "pytest.ini").write_text("[pytest]\n")
        (folder / "test_files.py").write_text(TESTS)
        common.commit(folder)
        (folder / "test_files.py").write_text(TESTS + "# a comment\n")
        os.environ["TMPDIR"] = temporary
        _, results = common.gate(folder, "--ortperf-base=HEAD")
        print(title, [(each["verdict"], each["checks"][0]["ratio"]) for each in results], flush=True)
