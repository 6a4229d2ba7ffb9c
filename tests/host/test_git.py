"""Files as git stores them, whatever filters and line endings their repository has."""

import os
import shutil

import pytest
from project import git

from pytest_ortperf.host.git import Repository
from pytest_ortperf.host.trees import Trees

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a shell")


def test_a_file_that_was_committed_with_crlf_gets_the_id_that_git_will_store(tmp_path):
    git(tmp_path, "init")
    (tmp_path / "app.py").write_bytes(b"a = 1\r\n")
    git(tmp_path, "add", "-A")
    git(tmp_path, "commit", "-m", "first")
    git(tmp_path, "config", "core.autocrlf", "true")
    (tmp_path / "app.py").write_bytes(b"a = 22\r\n")
    today = Trees(Repository(tmp_path)).today()
    git(tmp_path, "commit", "-am", "second")
    assert today == {"app.py": git(tmp_path, "rev-parse", "HEAD:app.py")}


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs Git LFS")
def test_an_old_file_comes_out_of_lfs_by_its_own_commit_s_attributes(tmp_path, monkeypatch):
    (folder := tmp_path / "repository").mkdir()
    git(folder, "init")
    git(folder, "lfs", "install", "--local", "--skip-smudge")
    for name in ("v1.onnx", "v2.onnx"):
        (folder / "v1.onnx").unlink(missing_ok=True)
        (folder / ".gitattributes").write_text(f"{name} filter=lfs -text\n")
        (folder / name).write_text(f"the weights of {name}")
        git(folder, "add", "-A")
        git(folder, "commit", "-m", name)
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    trees = Trees(Repository(folder))
    trees.write(trees.at("HEAD^"), tmp_path / "old")
    assert (tmp_path / "old/v1.onnx").read_text() == "the weights of v1.onnx"
