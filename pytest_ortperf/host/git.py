"""Asking git. Nothing here changes the user's work tree, index or refs."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import OrtPerfError

_TIMEOUT = 300
PLAIN_INDEX = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "core.fsmonitor=false")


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
    environment |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", **(more or {})}
    try:
        command = ["git", "-C", str(folder), *arguments]
        done = subprocess.run(
            command, input=given, stdout=into, stderr=subprocess.PIPE, env=environment, timeout=_TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitError(f"git could not be run: {error}") from None
    answered_none = done.returncode == 1 and not done.stderr
    if done.returncode and not answered_none:
        raise GitError(_describe_failure(done.returncode, done.stderr.decode(errors="replace")))
    return done.stdout or b""


def _describe_failure(code: int, stderr: str) -> str:
    killed_by = signal.Signals(-code).name if -code in list(signal.Signals) else None
    if killed_by == "SIGXFSZ" or re.search("No space left|quota exceeded|File too large", stderr):
        return f"git could not write into the temporary folder {tempfile.gettempdir()}, which is full. Free some space"
    if killed_by:
        return f"git was killed by {killed_by} before it had finished"
    lines = stderr.strip().splitlines() or [f"exit code {code}"]
    return f"git says: {next((line for line in lines if line.startswith('fatal')), lines[0])[:300]}"


def _quoted(path: Path) -> str:
    """As git reads a name that may hold a line break."""
    escaped = str(path).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("\r", "\\r")
    return f'"{escaped}"'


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
        return self.words("hash-object", "--stdin-paths", given=map(_quoted, files)) if files else []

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

    def is_ancestor(self, commit: str) -> bool:
        """Of HEAD. A baseline may choose no other code."""
        try:
            return self.words("merge-base", "HEAD", commit) == [commit]
        except GitError:
            return False

    def commit(self, ref: str) -> str | None:
        return next(iter(self.words("rev-parse", "--verify", "--quiet", ref)), None)

    def read(self, name: str, most: int) -> bytes:
        if int(self.words("cat-file", "-s", name)[0]) > most:
            raise GitError(f"{name} is larger than the limit of {most // 2**20} MB")
        return git(self.root, "cat-file", "blob", name)

    def first_to_add(self, text: str, path: str) -> str | None:
        log = ("log", "-m", "-s", "--no-show-signature", "--format=%H", f"-S{text}", "HEAD", "--", path)
        return next(reversed(self.words("--literal-pathspecs", *log)), None)

    def blob_ids_on_adding(self, paths: Sequence[str]) -> dict[str, str]:
        """Of tracked files. Git keeps the line endings of one that was committed with CRLF, as only its index tells."""
        (index,) = self.words("rev-parse", "--git-path", "index")
        with tempfile.TemporaryDirectory() as scratch:
            copy = {"GIT_INDEX_FILE": shutil.copy(self.root / index, scratch)}
            listing = os.fsencode("".join(f"{path}\0" for path in paths))
            git(self.root, *PLAIN_INDEX, "update-index", "--info-only", "-z", "--stdin", given=listing, more=copy)
            rows = os.fsdecode(git(self.root, *PLAIN_INDEX, "ls-files", "-z", "--stage", more=copy)).split("\0")
        staged = {row.partition("\t")[2]: row.split()[1] for row in rows if row}
        return {path: staged[path] for path in paths}

    def export(self, entries: Mapping[str, tuple[str, str]], folder: Path) -> None:
        """Write files, given as mode and blob id. The .gitattributes among them apply, and not today's."""
        settings = self.words("config", "--name-only", "--get-regexp", r"\.promisor$|^filter\.lfs\.")
        if any(name.endswith(".promisor") for name in settings):
            # A partial clone would fetch each missing file by itself. For a pack it fetches them all at once.
            blobs = "".join(f"{blob}\n" for mode, blob in entries.values() if mode != "160000").encode()
            git(self.root, "pack-objects", "--quiet", "--window=0", "--stdout", given=blobs, into=subprocess.DEVNULL)
        options = [*PLAIN_INDEX, "-c", "checkout.workers=0", f"--work-tree={folder}"]
        if any(name.startswith("filter.lfs.") for name in settings):  # It may be set up to leave pointers.
            options += ["-c", "filter.lfs.process=git-lfs filter-process"]
        listing = os.fsencode("".join(f"{mode} {blob}\t{path}\0" for path, (mode, blob) in entries.items()))
        (git_folder,) = self.words("rev-parse", "--absolute-git-dir")
        with tempfile.TemporaryDirectory() as scratch:
            variables = {"GIT_DIR": git_folder, "GIT_INDEX_FILE": os.path.join(scratch, "index")}
            variables |= {"GIT_LFS_SKIP_SMUDGE": "0", "GIT_LFS_SKIP_DOWNLOAD_ERRORS": "1"}
            git(folder, *options, "update-index", "-z", "--index-info", given=listing, more=variables)
            git(folder, *options, "checkout-index", "--force", "--all", more=variables)
