"""What a commit or the work tree holds, as blob ids by path. Submodules count as folders."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from .git import GitError, Repository, git

Tree = dict[str, str]

_SUBMODULE = "160000"
_hashed: dict[tuple[Path, int, int, int], str] = {}  # each test asks again, and a file may be large


class Trees:
    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self.untracked: set[str] = set()
        # For each path and id that a commit is known to hold: the folder of that commit's repository, and the mode.
        self._held: dict[tuple[str, str], tuple[str, str]] = {}
        self._submodules: dict[str, Trees] = {}
        self._commits: dict[tuple[str, str], Tree] = {}

    def at(self, commit: str, top: str = "") -> Tree:
        """For a commit of a submodule, `top` is its folder with a slash after it."""
        if (commit, top) in self._commits:
            return self._commits[commit, top]
        found: Tree = {}
        for row in Repository(self.repository.root / top).lines("ls-tree", "-r", "-z", commit):
            facts, _, name = row.partition("\t")
            mode, _, blob = facts.split()
            path = top + name
            self._held[path, blob] = top, mode
            if mode == _SUBMODULE and self._is_checked_out(path):
                with contextlib.suppress(GitError):  # That commit of it may not have been fetched.
                    found |= self.at(blob, f"{path}/")
                    continue
            found[path] = blob
        self._commits[commit, top] = found
        return found

    def today(self, is_excluded: Callable[[str], bool] = lambda path: False) -> Tree:
        """With the files that git would add."""
        root = self.repository.root
        found = {}
        submodules = []
        unwatched = []  # Git was told to assume that these are unchanged, so it does not look.
        for line in self.repository.lines("ls-files", "-z", "--stage", "-v"):
            facts, _, path = line.partition("\t")
            tag, mode, found[path], _ = facts.split()
            is_left_out = tag in "Ss" and not os.path.lexists(root / path)  # by a sparse checkout
            if mode == _SUBMODULE:
                submodules.append(path)
            elif tag != "H" and not is_left_out:
                unwatched.append(path)
        changed = ("-c", "core.fsmonitor=false", "ls-files", "-z", "--modified", "--others", "--exclude-standard")
        edited = {path for path in self.repository.lines(*changed) + unwatched if not is_excluded(path)}
        edited -= set(submodules)
        self.untracked = edited - found.keys()
        found = {path: blob for path, blob in found.items() if path not in edited and not is_excluded(path)}
        found |= self.blob_ids({path: root / path for path in edited})
        if with_crlf := [path for path in edited - self.untracked - set(unwatched) if _has_crlf(root / path)]:
            found |= self.repository.blob_ids_on_adding(with_crlf)
        for top in filter(self._is_checked_out, submodules):
            self._submodules[top] = Trees(Repository(root / top))
            found.pop(top, None)
            found |= {f"{top}/{path}": blob for path, blob in self._submodules[top].today().items()}
        return found

    def blob_ids(self, files: Mapping[str, Path]) -> Tree:
        """Of those that exist."""
        links = {name: os.fsencode(os.readlink(path)) for name, path in files.items() if path.is_symlink()}
        states = {name: (path, path.stat()) for name, path in files.items() if name not in links and path.is_file()}
        keys = {name: (path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, (path, s) in states.items()}
        fresh = [key for key in keys.values() if key not in _hashed]
        found = _hashed | dict(zip(fresh, self.repository.blob_ids([key[0] for key in fresh])))
        _hashed.update({key: found[key] for key in fresh if key[1] > 2**20})
        targets = {name: git(self.repository.root, "hash-object", "--stdin", given=to) for name, to in links.items()}
        return {name: found[key] for name, key in keys.items()} | {n: b.decode().strip() for n, b in targets.items()}

    def held(self, path: str, blob: str) -> bool:
        """Whether a commit that has been read holds that version."""
        return (path, blob) in self._held

    def search_history(self, paths: Iterable[str]) -> None:
        """Read the versions of those paths that HEAD's ancestors hold."""
        log = ("log", "--full-history", "-m", "--raw", "-z", "--no-abbrev", "--no-renames", "--format=", "--stdin")
        listing = os.fsencode("\n".join(["HEAD", "--", *paths, ""]))
        fields = os.fsdecode(git(self.repository.root, "--literal-pathspecs", *log, given=listing)).split("\0")
        for facts, path in itertools.pairwise(fields):
            if facts.lstrip("\n").startswith(":") and len(words := facts.split()) == 5:
                self._held.setdefault((path, words[3]), ("", words[1]))

    def write(self, tree: Tree, folder: Path) -> None:
        """A version that no commit holds is left out."""
        by_repository: dict[str, dict[str, tuple[str, str]]] = {"": {}}
        for path, blob in tree.items():
            if not self.held(path, blob):
                continue
            top, mode = self._held[path, blob]
            if mode == _SUBMODULE and self._is_checked_out(path):
                raise GitError(
                    f"the submodule {path} lacks its commit {blob[:7]}. Run: git -C {path} fetch origin {blob}"
                )
            by_repository.setdefault(top, {})[path.removeprefix(top)] = mode, blob
        for top, entries in sorted(by_repository.items()):
            (folder / top).mkdir(parents=True, exist_ok=True)
            Repository(self.repository.root / top).export(entries, folder / top)

    def ignored(self) -> list[str]:
        """With the empty folders, which git cannot keep. A folder stands for all that is in it."""
        listing = ("ls-files", "-z", "--others", "--exclude-standard", "--directory")
        with_files = self.repository.lines(*listing, "--no-empty-directory")
        empty = sorted(set(self.repository.lines(*listing)).difference(with_files))
        inner = [f"{top}/{path}" for top, trees in self._submodules.items() for path in trees.ignored()]
        return [path.rstrip("/") for path in self.repository.lines(*listing, "--ignored") + empty] + inner

    def _is_checked_out(self, submodule: str) -> bool:
        return (self.repository.root / submodule / ".git").exists()


def _has_crlf(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as stream:
        head = stream.read(2**16)
    return b"\r\n" in head and b"\0" not in head
