"""The ways in which a side gets to the call that is timed."""

import hashlib
import inspect
import os
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from ...errors import OrtPerfError
from ...worker import messages as m
from ...worker.code.pickling import pickled

if TYPE_CHECKING:
    from ...sides.project import Project

Form = Literal["factory", "body", "call", "benchmark", "command"]


class Target(Protocol):
    @property
    def form(self) -> Form: ...

    @property
    def title(self) -> str:
        """What to call it when it is the rival."""

    @property
    def preload(self) -> Sequence[str]:
        """Modules that it needs, and that are no part of what users ship."""

    def folder(self) -> Path:
        """Where it starts."""

    def shared_tests(self, test_file: str) -> Sequence[str]:
        """The files that are today's on both sides."""

    def message(self) -> m.Factory | m.PartOfATest: ...

    def code_digest(self, project: "Project") -> str:
        """Of the code that both sides get from today."""

    def args_digest(self, root: Path, models: Collection[str]) -> str | None:
        """Of the values that both sides get from today, apart from the models that have those blob ids."""

    def values_digest(self) -> str | None:
        """Stored figures hold only for the same."""


@dataclass(frozen=True)
class FactoryTarget:
    factory: Any
    args: Any
    form: Form = "factory"

    @property
    def title(self) -> str:
        return getattr(self.factory, "__name__", "the other factory")

    @property
    def preload(self) -> Sequence[str]:
        if "pytest" in getattr(self.factory, "__globals__", ()):
            return ["ortperf_worker.code.factory", "pytest"]
        return ["ortperf_worker.code.factory"]

    def folder(self) -> Path:
        return Path.cwd()

    def shared_tests(self, test_file: str) -> Sequence[str]:
        return [test_file, getattr(self.factory, "__globals__", {}).get("__file__", "")]

    def message(self) -> m.Factory:
        file = self._file()
        if not isinstance(self.args, tuple | list):
            kind = type(self.args).__name__
            raise OrtPerfError(f"args must be a tuple, not {kind}. For one argument, write args=(value,).")
        try:
            args = pickled(tuple(self.args))
        except Exception as error:
            raise OrtPerfError(f"args must be picklable, to reach a fresh process: {error}") from None
        return m.Factory(self.factory.__module__, file, self.factory.__qualname__, args)

    def code_digest(self, project: "Project") -> str:
        from .digests import factory_digest

        return factory_digest(self.factory, in_a_test=project.is_shared(project.name_of(Path(self._file())) or ""))

    def args_digest(self, root: Path, models: Collection[str]) -> str | None:
        from .digests import args_digest

        return args_digest(self.args, root, models)

    def values_digest(self) -> str | None:
        try:
            source = inspect.getsource(self.factory)
        except (OSError, TypeError):
            source = ""
        return hashlib.sha256(f"{source}{self.message().args}".encode(errors="replace")).hexdigest()[:12]

    def _file(self) -> str:
        """Raises unless a fresh process can import the factory."""
        module = sys.modules.get(getattr(self.factory, "__module__", ""))
        name = getattr(self.factory, "__qualname__", "")
        found: Any = module
        for part in name.split("."):
            found = getattr(found, part, None)
        file = getattr(module, "__file__", None)
        if callable(self.factory) and found == self.factory and file:
            return os.path.realpath(str(file))
        what = "a lambda" if name.endswith("<lambda>") else name or type(self.factory).__name__
        raise OrtPerfError(
            f"the factory must be a function at the top of a module, since a fresh process imports it, and {what} "
            "is not. Move it there and pass what it needs as args=, or use ortperf.call."
        )


@dataclass(frozen=True)
class TestTarget:
    """Each side runs its own commit's test, so nothing of it comes from today."""

    __test__ = False  # It is no test, whatever pytest makes of its name.

    form: Form
    part: m.PartOfATest
    started_in: Path
    plugins: Sequence[str]
    title: str = "the other command"

    @property
    def preload(self) -> Sequence[str]:
        return ["ortperf_worker.code.tests", "pytest_ortperf.plugin", *self.plugins]

    def folder(self) -> Path:
        return self.started_in

    def shared_tests(self, test_file: str) -> Sequence[str]:
        return ()

    def message(self) -> m.PartOfATest:
        return self.part

    def code_digest(self, project: "Project") -> str:
        return "a test"

    def args_digest(self, root: Path, models: Collection[str]) -> str | None:
        return None

    def values_digest(self) -> str | None:
        return None
