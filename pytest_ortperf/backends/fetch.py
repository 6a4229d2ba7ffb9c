"""Installing the versions that a baseline names, into a cache and never into the user's environment."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import Distribution
from pathlib import Path
from typing import NoReturn

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from ..errors import OrtPerfError
from ..worker.messages import Hello
from .indexes import SourceFlags

# A baseline may come from a stranger's pull request: nothing else in it reaches the installer.
_PACKAGES = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino", "onnxruntime-qnn")
_PLAIN_VERSION = re.compile(r"[0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3}")
_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,100}[a-z0-9])?")
_RELEASE = re.compile(r"[0-9]{1,10}(\.[0-9]{1,10}){0,5}(\.post[0-9]{1,10})?")
_FIRST_FOR_NUMPY_2 = Version("1.19")
_TIMEOUT = 900
_WHEELS_ONLY = "--only-binary=:all:"
_CHATTER = re.compile(
    r"notice|WARNING|complete log|^npm (ERR!|error) notarget (In most|a package)|^npm (ERR!|error)\s*$"
)
_ALTERNATIVE = "Install it in an environment of your own and pass --ortperf-reference-python."


class NotForThisMachine(OrtPerfError):
    """The index has other releases for this Python and system, and not that one. The message is its name."""


def fetch_runtime(package: str, version: str, python: str, hello: Hello) -> Path:
    """`version` may be a range. Returns the folder to import it from."""
    version = _newest_in(version, package, python) if package in _PACKAGES else version
    if package not in _PACKAGES or not _PLAIN_VERSION.fullmatch(version):
        raise OrtPerfError(
            f"the baseline names the runtime {f'{package} {version}'!r}, which will not be fetched: only "
            f"{', '.join(_PACKAGES)} with a version such as 1.20.1 are. {_ALTERNATIVE}"
        )
    wanted = [f"{package}=={version}"]
    if Version(version) < _FIRST_FOR_NUMPY_2:
        wanted.append("numpy<2")
    folder = f"runtimes/{package}-{version}-{hello.abi}"
    try:
        return _install(folder, f"{package} {version}", python, _WHEELS_ONLY, *wanted)
    except OrtPerfError as error:
        _fail(error, package, version, python)


def releases_of(name: str, python: str) -> list[str]:
    return list_releases([*pip_for(python), "index", "versions", name])


def _newest_in(pin: str, name: str, python: str) -> str:
    """A range gives the release that an installer would choose."""
    with contextlib.suppress(InvalidSpecifier):
        return max(SpecifierSet(pin).filter(releases_of(name, python)), key=Version, default=pin)
    return pin


def _fail(error: OrtPerfError, name: str, version: str, python: str) -> NoReturn:
    """Raise the error of a fetch, or NotForThisMachine if that is its cause."""
    try:
        releases = releases_of(name, python)
    except OrtPerfError:
        releases = []
    if releases and Version(version) not in map(Version, releases):
        raise NotForThisMachine(f"{name} {version}") from error
    raise error


@dataclass(frozen=True)
class Wanted:
    """A version of a distribution to fetch. Anyone can publish a private package's name, so it must be recognised."""

    version: str
    # Digests of its code, by version: the recorded one, and the one that is installed. None accepts any.
    known: Mapping[str, str | None]
    sources: Sequence[SourceFlags] = ()  # that the project names. They are tried before the installer's own


def fetch_distribution(name: str, wanted: Wanted, python: str, hello: Hello) -> Path:
    """The folder to import it from."""
    if _NAME.fullmatch(name):
        wanted = replace(wanted, version=_newest_in(wanted.version, name, python))
    if not (_NAME.fullmatch(name) and _RELEASE.fullmatch(wanted.version)):
        raise OrtPerfError(f"{wanted.version[:50]!r} is not a plain version, so it is not fetched")

    def install(version: str, source: SourceFlags) -> Path:
        where = hashlib.sha256(repr((source, _index_settings())).encode()).hexdigest()[:8]
        folder = f"distributions/{name}-{version}-{hello.abi}-{where}"
        return _install(folder, f"{name} {version}", python, _WHEELS_ONLY, *source, f"{name}=={version}")

    why = f"nothing tells whether an index's {name} is the one that was recorded, so it is not fetched"
    for source in (*wanted.sources, ()):
        for version, digest in wanted.known.items():
            try:
                if not _RELEASE.fullmatch(version):
                    continue
                if digest not in (None, *map(code_digest, install(version, source).glob("*-info"))):
                    raise OrtPerfError(
                        f"the index's {name} {version} is not the one that this project uses, so it is not run"
                    )
                return install(wanted.version, source)
            except OrtPerfError as error:
                why = str(error)
    _fail(OrtPerfError(why), name, wanted.version, python)


def fetch_commit(name: str, url: str, commit: str, subdirectory: str | None, python: str, hello: Hello) -> Path:
    """A distribution that is installed from the git repository at `url`, at another commit. It is built from source."""
    if not (_NAME.fullmatch(name) and re.fullmatch(r"[0-9a-f]{40,64}", commit)):
        raise OrtPerfError(f"{commit[:50]!r} is not a commit, so it is not fetched")
    requirement = f"{name} @ git+{url}@{commit}" + (f"#subdirectory={subdirectory}" if subdirectory else "")
    return _install(f"distributions/{name}-{commit}-{hello.abi}", f"{name} at {commit[:7]}", python, requirement)


@functools.cache
def code_digest(record: Path) -> str | None:
    """Of the Python files of the distribution that has this dist-info folder, or of its other files if it has none."""
    files = [file for file in Distribution.at(record).files or () if ".." not in file.parts]
    files = [file for file in files if not file.parts[0].endswith("-info") and file.suffix != ".pyc"]
    digest = hashlib.sha256()
    for file in sorted([file for file in files if file.suffix == ".py"] or files):
        with contextlib.suppress(OSError):
            digest.update(file.as_posix().encode() + file.read_binary().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:16] if files else None


def _index_settings() -> list[tuple[str, str]]:
    return sorted(item for item in os.environ.items() if re.match(r"(PIP|UV)_.*(INDEX|FIND_LINKS)", item[0]))


def fetch_web_runtime(package: str, version: str) -> Path:
    if package != "onnxruntime-web" or not _PLAIN_VERSION.fullmatch(version):
        raise OrtPerfError(f"the baseline names the runtime {f'{package} {version}'!r}, which will not be fetched.")
    if (npm := shutil.which("npm")) is None:
        raise OrtPerfError("--ortperf-fetch needs npm to fetch onnxruntime-web, and did not find it.")
    command = [
        npm,
        "install",
        "--ignore-scripts",
        "--no-audit",
        "--no-fund",
        "--loglevel=error",
        f"{package}@{version}",
    ]
    folder = _cached(f"{package}-{version}", f"{package} {version}", lambda draft: [*command, "--prefix", str(draft)])
    return folder / "node_modules" / package


def _cached(name: str, runtime: str, command: Callable[[Path], list[str]]) -> Path:
    import platformdirs  # here, since few runs fetch anything
    from filelock import FileLock

    cache = Path(os.environ.get("ORTPERF_CACHE_DIR") or platformdirs.user_cache_path("pytest-ortperf")).absolute()
    folder = cache / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            draft = Path(f"{folder}.draft")
            shutil.rmtree(draft, ignore_errors=True)
            try:
                _run(runtime, command(draft), cache)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return folder


def pip_for(python: str) -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", *([] if python == sys.executable else ["--python", python])]
    return [_uv(), "tool", "run", "--python", python, "pip"]  # uv cannot list releases itself


def _uv() -> str:
    if (uv := shutil.which("uv")) is None:
        raise OrtPerfError(f"fetching needs pip or uv, and found neither\n{_ALTERNATIVE}")
    return uv


def list_releases(command: list[str]) -> list[str]:
    with tempfile.TemporaryDirectory() as empty:
        printed = _run("the list of releases", command, Path(empty))
    return list(dict.fromkeys(filter(_RELEASE.fullmatch, re.split(r'[\s,"()]+', printed))))


def _install(folder: str, title: str, python: str, *arguments: str) -> Path:
    """Into that folder of the cache, unless it is there. Returns the folder to import it from."""

    def command(draft: Path) -> list[str]:
        flags = ["--quiet", "--no-deps", "--target", str(draft / "site-packages"), *arguments]
        if importlib.util.find_spec("pip"):
            return [*pip_for(python), "install", *flags]
        return [_uv(), "pip", "install", "--python", python, "--compile-bytecode", *flags]

    return _cached(folder, title, command) / "site-packages"


def _run(runtime: str, command: list[str], cache: Path) -> str:
    # Constraints pin today's versions, which are the ones that are not wanted here.
    free = {**os.environ, "PIP_CONSTRAINT": os.devnull, "PIP_REQUIRE_HASHES": "0", "UV_CONSTRAINT": os.devnull}
    try:
        # In the cache, so that no file of the checkout can stand in for the installer or its settings.
        done = subprocess.run(
            command, cwd=cache, env=free, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        raise OrtPerfError(f"fetching {runtime} took over {_TIMEOUT} s\n{_ALTERNATIVE}") from None
    if done.returncode:
        lines = [line for line in done.stderr.splitlines() if line.strip() and not _CHATTER.search(line)]
        said = (lines or ["no message"])[-1].strip()
        raise OrtPerfError(f"could not fetch {runtime}: {said[:300]}\n{_ALTERNATIVE}")
    return done.stdout
