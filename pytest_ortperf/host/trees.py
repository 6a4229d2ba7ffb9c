"""What a commit or the work tree holds, as blob ids by path. Submodules count as folders."""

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
        self._modes: dict[tuple[str, str], str] = {}  # by path and id, of all that commits are known to hold
        self._submodules: dict[str, Trees] = {}
        self._commits: dict[str, Tree] = {}

    def at(self, commit: str) -> Tree:
        if commit not in self._commits:
            rows = (line.split(maxsplit=2) for line in self.repository.lines("ls-tree", "-r", "-z", commit))
            found: Tree = {}
            for mode, _, rest in rows:
                blob, _, path = rest.partition("\t")
                self._modes[path, blob] = mode
                try:
                    inner = self._submodule(path) if mode == _SUBMODULE else None
                    found |= _under(path, inner.at(blob)) if inner else {path: blob}
                except GitError:  # that commit of it has not been fetched
                    found[path] = blob
            self._commits[commit] = found
        return self._commits[commit]

    def today(self, is_excluded: Callable[[str], bool] = lambda path: False) -> Tree:
        """With the files that git would add."""
        found = {}
        submodules = []
        unwatched = []  # Git was told to assume that these are unchanged, so it does not look.
        for line in self.repository.lines("ls-files", "-z", "--stage", "-v"):
            facts, _, path = line.partition("\t")
            tag, mode, found[path], _ = facts.split()
            is_left_out = tag in "Ss" and not os.path.lexists(self.repository.root / path)  # by a sparse checkout
            if mode == _SUBMODULE:
                submodules.append(path)
            elif tag != "H" and not is_left_out:
                unwatched.append(path)
        changed = ("-c", "core.fsmonitor=false", "ls-files", "-z", "--modified", "--others", "--exclude-standard")
        edited = {path for path in [*self.repository.lines(*changed), *unwatched] if not is_excluded(path)} - set(
            submodules
        )
        self.untracked = edited - found.keys()
        found = {path: blob for path, blob in found.items() if path not in edited and not is_excluded(path)}
        found |= self.blob_ids({path: self.repository.root / path for path in edited})
        with_crlf = [
            path for path in edited - self.untracked - set(unwatched) if _has_crlf(self.repository.root / path)
        ]
        if with_crlf:
            found |= self.repository.blob_ids_on_adding(with_crlf)
        for path in submodules:
            if inner := self._submodule(path):
                found.pop(path, None)
                found |= _under(path, inner.today())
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
        inner = next(((top, trees) for top, trees in self._submodules.items() if path.startswith(f"{top}/")), None)
        return (path, blob) in self._modes or bool(inner and inner[1].held(path[len(inner[0]) + 1 :], blob))

    def search_history(self, paths: Iterable[str]) -> None:
        """Read the versions of those paths that HEAD's ancestors hold."""
        log = ("log", "--full-history", "-m", "--raw", "-z", "--no-abbrev", "--no-renames", "--format=", "--stdin")
        listing = os.fsencode("\n".join(["HEAD", "--", *paths, ""]))
        fields = os.fsdecode(git(self.repository.root, "--literal-pathspecs", *log, given=listing)).split("\0")
        for facts, path in itertools.pairwise(fields):
            if facts.lstrip("\n").startswith(":") and len(words := facts.split()) == 5:
                self._modes.setdefault((path, words[3]), words[1])

    def write(self, tree: Tree, folder: Path) -> list[str]:
        """Returns the paths that were left out, since no commit holds that version."""
        own = {path: (self._modes[path, blob], blob) for path, blob in tree.items() if (path, blob) in self._modes}
        folder.mkdir(parents=True, exist_ok=True)
        for path, (mode, blob) in own.items():
            if mode == _SUBMODULE and self._submodule(path):
                raise GitError(
                    f"the submodule {path} lacks its commit {blob[:7]}. Run: git -C {path} fetch origin {blob}"
                )
        self.repository.export(own, folder)
        left = [path for path in tree if path not in own]
        for top, trees in self._submodules.items():
            if inner := {path[len(top) + 1 :]: tree[path] for path in left if path.startswith(f"{top}/")}:
                left = [path for path in left if not path.startswith(f"{top}/")]
                left += [f"{top}/{path}" for path in trees.write(inner, folder / top)]
        return left

    def ignored(self) -> list[str]:
        """With the empty folders, which git cannot keep. A folder stands for all that is in it."""
        listing = ("ls-files", "-z", "--others", "--exclude-standard", "--directory")
        empty = sorted(
            set(self.repository.lines(*listing)) - set(self.repository.lines(*listing, "--no-empty-directory"))
        )
        inner = [f"{top}/{path}" for top, trees in self._submodules.items() for path in trees.ignored()]
        return [path.rstrip("/") for path in self.repository.lines(*listing, "--ignored") + empty] + inner

    def _submodule(self, path: str) -> "Trees | None":
        if path not in self._submodules and (self.repository.root / path / ".git").exists():
            self._submodules[path] = Trees(Repository(self.repository.root / path))
        return self._submodules.get(path)


def _has_crlf(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as stream:
        head = stream.read(2**16)
    return b"\r\n" in head and b"\0" not in head


def _under(top: str, tree: Tree) -> Tree:
    return {f"{top}/{path}": blob for path, blob in tree.items()}
