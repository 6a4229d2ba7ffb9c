"""A drawn project on disk, with an environment of its own in which it is installed as its files say."""

import importlib.metadata
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

from .sources import RELEASES

_UNWANTED_PLUGINS = ("anyio", "hypothesis", "pytest-cov", "pytest-randomly", "pytest-rerunfailures", "pytest-socket")
_IDENTITY = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid", "-c", "commit.gpgsign=false"]


def make_index(folder):
    """`sprocket` is a pytest plugin too, so pytest imports it before the project does."""
    folder.mkdir(parents=True)
    for name in ("gears", "sprocket"):
        for release, size in RELEASES.items():
            record = f"{name}-{release}.dist-info"
            files = {
                f"{name}.py": f"SIZE = {size}\nRELEASE = {release!r}\n",
                f"{record}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {release}\n",
                f"{record}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                f"{record}/entry_points.txt": "[pytest11]\nsprocket = sprocket\n" if name == "sprocket" else "",
            }
            files[f"{record}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{record}/RECORD"])
            with zipfile.ZipFile(folder / f"{name}-{release}-py3-none-any.whl", "w") as wheel:
                for file, text in files.items():
                    wheel.writestr(file, text)
    return folder


class Clone:
    def __init__(self, folder, draw, index):
        self.root = folder / "shop-project"
        self.root.mkdir(parents=True)
        self._draw = draw
        home = self.root / ".venv" if draw.install == "uv" else folder / "environment"
        _make_environment(home)
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "UV_"))}
        self.variables |= {
            "PATH": os.pathsep.join([str(home / "bin"), sysconfig.get_path("scripts"), os.environ["PATH"]]),
            "VIRTUAL_ENV": str(home),
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(index),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_OFFLINE": "1",
            "UV_CACHE_DIR": str(folder / "uv-cache"),
            "ORTPERF_CACHE_DIR": str(index.parent / "fetched"),
        }
        self.run("git", "init", "-q", "-b", "main")

    def check_out(self, sources, files=None):
        for name, content in (files or sources.files()).items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        self._install(sources)

    def commit(self):
        self.run("git", "add", "-A")
        self.run("git", *_IDENTITY, "commit", "-q", "--allow-empty", "-m", "step")

    def pytest(self, *arguments, **variables):
        """By the command that such a project's users type."""
        words = {"uv": ["uv", "run", "-q", "pytest"], "flat": ["python", "-m", "pytest"]}.get(self._draw.install)
        return self.run(*(words or ["pytest"]), "-q", *arguments, check=False, **variables)

    def run(self, *words, check=True, **variables):
        environment = self.variables | variables
        done = subprocess.run(words, cwd=self.root, env=environment, capture_output=True, text=True, timeout=900)
        if check and done.returncode:
            raise RuntimeError(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
        return done

    def _install(self, sources):
        install = self._draw.install
        wanted = f"{sources.dependency}=={sources.release}"
        if install == "uv":
            self.run("uv", "lock", *(["--upgrade-package", wanted] if sources.dependency else []))
            self.run("uv", "sync", "--inexact", "--reinstall-package", "shop")
            return
        if sources.dependency:
            self.run("python", "-m", "pip", "install", wanted)
        if self._draw.is_installed:
            editable = ["--editable"] if install == "editable" else []
            self.run("python", "-m", "pip", "install", "--no-build-isolation", "--no-deps", *editable, ".")
        elif build := sources.build():
            self.run("sh", "-c", build)


def _make_environment(home):
    """Its packages are links to this environment's, so nothing is downloaded."""
    venv.create(home, symlinks=True)
    site = next(home.glob("lib/*/site-packages"))
    unwanted = {each._path.name for each in importlib.metadata.distributions() if each.name in _UNWANTED_PLUGINS}
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if entry.name not in (*unwanted, "__pycache__"):
            (site / entry.name).symlink_to(entry)
    script = home / "bin" / "pytest"
    script.write_text(Path(sys.executable).with_name("pytest").read_text().replace(sys.prefix, str(home)))
    script.chmod(0o755)
