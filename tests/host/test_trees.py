"""What commits hold, with their submodules."""

import pytest
from project import git

from pytest_ortperf.host.git import GitError, Repository
from pytest_ortperf.host.trees import Trees


def commit(folder, text):
    (folder / "a.txt").write_text(text)
    git(folder, "add", "-A")
    git(folder, "commit", "-m", text)


@pytest.fixture
def trees(tmp_path):
    """Three repositories lie one in another, and each has two commits."""
    folders = [tmp_path / name for name in ("top/outer/inner", "top/outer", "top")]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init")
    for age in ("old", "new"):
        for folder in folders:
            commit(folder, f"{age} {folder.name}")
    return Trees(Repository(folders[-1]))


def test_a_submodule_s_files_are_written_from_its_own_history(trees, tmp_path):
    assert trees.today() == trees.at("HEAD")
    old = trees.at("HEAD^")
    assert all(trees.held(path, blob) for path, blob in old.items())
    trees.write(old | {"never-committed.txt": "0" * 40}, tmp_path / "old")
    written = {path.parent.name: path.read_text() for path in tmp_path.glob("old/**/*.txt")}
    assert written == {"old": "old top", "outer": "old outer", "inner": "old inner"}


def test_a_submodule_s_commit_that_was_not_fetched_is_named_with_its_whole_path(trees, tmp_path):
    git(tmp_path / "top/outer", "update-index", "--cacheinfo", f"160000,{'1' * 40},inner")
    git(tmp_path / "top/outer", "commit", "-m", "moved")
    git(tmp_path / "top", "commit", "-am", "moved")
    with pytest.raises(GitError, match=f"git -C outer/inner fetch origin {'1' * 40}"):
        trees.write(trees.at("HEAD"), tmp_path / "old")
