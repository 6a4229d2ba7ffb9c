"""Asking git. Nothing here changes the user's work tree, index or refs."""

import hashlib
import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import OrtPerfError

_TIMEOUT = 300


class GitError(OrtPerfError):
    """With git's own words."""


class NoHistory(GitError):
    """The history that was needed has not been fetched."""


def git(
    folder: Path,
    *arguments: str,
    given: bytes = b"",
    more: Mapping[str, str] | None = None,
    into: Any = subprocess.PIPE,
) -> bytes:
    # In a hook, these would point at another index or repository than the folder's.
    environment = {key: value for key, value in os.environ.items() if key not in ("GIT_DIR", "GIT_INDEX_FILE")}
    environment |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", **(more or {})}
    try:
        command = ["git", "-C", str(folder), *arguments]
        done = subprocess.run(
            command, input=given, stdout=into, stderr=subprocess.PIPE, env=environment, timeout=_TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitError(f"git could not be run: {error}") from None
    if done.returncode and (done.stderr or done.returncode > 1):  # a silent 1 is an answer of "none"
        said = done.stderr.decode(errors="replace").strip().splitlines() or [f"exit code {done.returncode}"]
        raise GitError(f"git says: {next((line for line in said if line.startswith('fatal')), said[0])[:300]}")
    return done.stdout or b""


def own_blob_id(path: Path) -> str:
    digest = hashlib.sha1(f"blob {path.stat().st_size}\0".encode(), usedforsecurity=False)
    with path.open("rb") as stream:
        while chunk := stream.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()


@dataclass(frozen=True)
class Repository:
    """Paths are relative to `root`, with forward slashes."""

    root: Path

    @staticmethod
    def around(folder: Path) -> "Repository":
        return Repository(Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel").rstrip(b"\r\n"))).resolve())

    def words(self, *arguments: str, given: Iterable[str] = ()) -> list[str]:
        return self.lines(*arguments, given=given, end="\n")

    def lines(self, *arguments: str, given: Iterable[str] = (), end: str = "\0") -> list[str]:
        answer = git(self.root, *arguments, given=os.fsencode("".join(line + end for line in given)))
        return os.fsdecode(answer).split(end)[:-1]

    @property
    def shallow(self) -> bool:
        return self.words("rev-parse", "--is-shallow-repository") == ["true"]

    def blob_ids(self, files: Sequence[Path]) -> list[str]:
        """As git would store them, so that a checkout's line endings do not count."""
        return self.words("hash-object", "--stdin-paths", given=map(str, files)) if files else []

    def ignored(self, paths: Sequence[str]) -> set[str]:
        return set(self.lines("check-ignore", "-z", "--stdin", given=paths)) if paths else set()

    def blobs_at(self, commits: Sequence[str], paths: Sequence[str]) -> list[dict[str, str]]:
        """For each commit, the blob ids of those paths that it has."""
        asked = [f"{commit}:{path}" for commit in commits for path in paths]
        answers = iter(self.words("cat-file", "--batch-check=%(objectname)", given=asked))
        return [{path: blob for path, blob in zip(paths, answers) if " " not in blob} for _ in commits]

    def merge_base(self, ref: str) -> str:
        try:
            commit = self.words("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
            found = self.words("merge-base", "HEAD", *commit) if commit else []
        except GitError as error:
            raise GitError(f"--ortperf-base={ref}: {error}") from None
        if found:
            return found[0]
        cause = "has no commit in common with HEAD" if commit else "is not a branch, tag or commit here"
        if self.shallow:
            raise NoHistory(f"{ref} {cause}, and this clone is shallow. Fetch the history (fetch-depth: 0)")
        raise GitError(f"--ortperf-base: {ref} {cause}. Fetch it, or name it as git knows it, such as origin/main.")

    def newest_holding(self, blobs: Mapping[str, str], most: int = 300) -> str | None:
        """Among HEAD's ancestors only, so that a baseline can choose no other code."""
        paths = sorted(blobs)
        walk = self.words("--literal-pathspecs", "rev-list", f"-{most}", "--stdin", given=["HEAD", "--", *paths])
        # Before a commit that touched them, the newest with their earlier state is its parent.
        parents = self.words("rev-list", "--no-walk=unsorted", "--parents", "--stdin", given=walk) if walk else []
        commits = list(dict.fromkeys([*self.words("rev-parse", "HEAD"), *" ".join(parents).split()]))
        for start in range(0, len(commits), 16):
            batch = commits[start : start + 16]
            for commit, held in zip(batch, self.blobs_at(batch, paths)):
                if held == blobs:
                    return commit
        return None

    def last_to_add(self, text: str, path: str) -> str | None:
        found = self.words("--literal-pathspecs", "log", "-1", "--format=%H", f"-S{text}", "HEAD", "--", path)
        return found[0] if found else None

    def export(self, commit: str, folder: Path, paths: Sequence[str] = ()) -> None:
        """All files, or `paths`. Copies, since a link into today's tree would defeat Path(__file__).resolve()."""
        index = {"GIT_INDEX_FILE": str(folder.with_name(f"{folder.name}.index"))}
        plain = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "core.fsmonitor=false")
        git(self.root, *plain, "read-tree", commit, more=index)
        chosen = ("--", *paths) if paths else ("--all",)
        where = f"--prefix={folder.as_posix()}/"
        git(self.root, *plain, "-c", "checkout.workers=0", "checkout-index", "--force", where, *chosen, more=index)
