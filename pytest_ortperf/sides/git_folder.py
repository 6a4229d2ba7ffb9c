"""The .git folder of a checkout, so that code and builds can ask git for the version. It borrows the user's objects."""

import os
from pathlib import Path

from ..host.git import PLAIN_INDEX, Repository, git
from .layout import LARGEST_LIMIT, Layout, walk


def write_git_folder(repository: Repository, commit: str, store: Path) -> Layout:
    folder = store / ".git"
    (common,) = repository.words("rev-parse", "--git-common-dir")
    original = (repository.root / common).resolve()
    tags = git(repository.root, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    is_sha256 = len(commit) == 64
    config = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n" if is_sha256 else ""
    contents = {
        "HEAD": f"{commit}\n".encode(),
        "config": config.encode(),
        "packed-refs": tags,
        "refs/heads/.keep": b"",
        "objects/info/alternates": os.fsencode((original / "objects").as_posix()) + b"\n",
    }
    if (original / "shallow").exists():
        contents["shallow"] = (original / "shallow").read_bytes()
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    git(repository.root, *PLAIN_INDEX, "read-tree", commit, more={"GIT_INDEX_FILE": str(folder / "index")})
    return walk(store, [".git"], lambda name: False, LARGEST_LIMIT)
