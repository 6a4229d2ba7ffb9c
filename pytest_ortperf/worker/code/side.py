"""A side's process: the user's own pytest command, which runs the tests that the parent asks for, one after another."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import os
import pathlib
import sys
from collections.abc import Callable, Generator
from typing import IO, Any

from .. import addresses
from .imports import ImportGraph, files_of_modules

HAS_FIXED_ADDRESSES = addresses.settle_in()
IMPORTS = ImportGraph()
IMPORTS.watch()

try:
    import pytest
except ImportError as error:
    sys.exit(f"{sys.executable} cannot import pytest: {error}. Install it there.")

from .. import messages as m  # noqa: E402
from ..clocks import timed, untimed  # noqa: E402
from ..greeting import describe_this_process  # noqa: E402
from ..serving import Server  # noqa: E402
from ..system import SYSTEM  # noqa: E402
from .arguments import arguments_for, turn_options_off  # noqa: E402
from .bytecode import on_the_clock  # noqa: E402
from .collection import LazyCollection, NotImported, NotReached  # noqa: E402
from .commands import CommandFailed  # noqa: E402
from .fixtures import call_of  # noqa: E402
from .process import SideProcess  # noqa: E402
from .program import CodeProgram  # noqa: E402
from .running import AtTheCall, Served, TestRunner  # noqa: E402
from .shield import shield_our_modules  # noqa: E402
from .tree import moved  # noqa: E402

_ENDING = (m.EndTest, m.Leave)


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    SYSTEM.become_a_parent_to_orphans()
    SYSTEM.own_memory()  # What this needs is loaded now, and is then not taken for a dependency of the project.
    for name in os.environ.pop("ORTPERF_PLUGINS", "").split():  # They are not the project's time or memory.
        with contextlib.suppress(Exception):  # pytest will say what is wrong, if it needs the plugin.
            importlib.import_module(name)
    shield_our_modules()
    server = SideServer(requests, replies)
    server.release_free_memory()
    request = server.answer_until(m.Load)
    if isinstance(request, m.Load):
        server.run_pytest(request.spec)


class SideServer(Server):
    """It is a plugin of the side's pytest too. By this name, the installed plugin knows to do nothing."""

    __name__ = "ortperf-runner"

    def greet(self, providers: list[str], threads: int, web_bundle: None) -> m.Hello:
        hello = describe_this_process(sys.path)
        hello.providers = providers  # The user's code chooses its own.
        hello.has_fixed_addresses = HAS_FIXED_ADDRESSES
        return hello

    def describe_error(self, error: BaseException) -> str:
        if isinstance(error, NotImported) and error.__cause__:
            return f"{m.NOT_IMPORTED}: {self._process.describe_error(error.__cause__)}"
        return str(error) if isinstance(error, (NotReached, CommandFailed)) else self._process.describe_error(error)

    def run_pytest(self, first: Any) -> None:
        spec = self._spec = first.side
        sys.path[:0] = map(self._moved, spec.invocation.paths)
        os.makedirs(self._moved(spec.invocation.folder), exist_ok=True)
        os.chdir(self._moved(spec.invocation.folder))
        self._process = SideProcess(spec, IMPORTS)
        self._collection = LazyCollection()
        self._runner = TestRunner(self._process)
        self._error: BaseException | None = None
        self._request: Any = None  # the one that has ended the serving, and is not answered yet
        self._first = first
        self._begin(first)
        gc.enable()
        try:
            with untimed():  # Of pytest's own start, only the project's modules and hooks count.
                pytest.main(arguments_for(spec), plugins=[self, self._collection])
        except BaseException as error:  # A plugin of the project's may raise anything as it is imported.
            self._error = error
        if not isinstance(self._request, m.Leave):
            self.reply(None, self.describe_error(self._error or NotReached()))
            while not isinstance(self.answer_until(m.EndTest), m.Leave):
                self.reply(None, m.NOT_REACHED)
        self.program = self.paced_driver = self._error = None
        self._process.leave()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, None, None]:
        turn_options_off(early_config.known_args_namespace)
        try:
            yield
        except Exception as error:
            self._error = error.__cause__ or error
            raise

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        turn_options_off(config.option)
        config.args = list(filter(os.path.exists, map(self._moved, self._spec.invocation.files)))
        if not config.args:
            raise NotReached(": its file is missing")
        return (yield)

    def pytest_plugin_registered(self, plugin: object, manager: Any) -> None:
        if not self._process.tree.name_of(str(getattr(plugin, "__file__", ""))):
            return
        for hook in (manager.hook.pytest_configure, manager.hook.pytest_sessionstart):
            for each in hook.get_hookimpls():
                if each.plugin is plugin and not (each.wrapper or each.hookwrapper):
                    each.function = on_the_clock(each.function)

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "ortperf")
        config.addinivalue_line("markers", "no_ortperf")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        session.config.pluginmanager.register(self._runner)

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._error = excinfo.value

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        spec = self._first
        self._forget_what_pytest_looked_at(session)
        while True:
            with timed():
                self._serve_a_test(spec, session)
            if isinstance(self._request, m.EndTest):
                self._end_the_test()
                self._request = self.answer_until(m.Load)
            if isinstance(self._request, m.Leave):
                break
            spec = self._request.spec
            with timed():
                self._begin(spec)
        session.testsfailed = 0
        return (yield)

    def _forget_what_pytest_looked_at(self, session: pytest.Session) -> None:
        """A link counts as used by its time of access, and pytest has followed all on the way to the tests."""
        folders = {folder for file in session.config.args for folder in pathlib.Path(file).parents}
        for folder in (folder for folder in folders if folder.is_relative_to(self._spec.tree)):
            for link in filter(pathlib.Path.is_symlink, folder.iterdir()):
                with contextlib.suppress(OSError, NotImplementedError):
                    os.utime(link, ns=(0, link.lstat().st_mtime_ns), follow_symlinks=False)

    def _begin(self, spec: m.CodeSpec) -> None:
        self._request = None
        self.pace = spec.pace
        self.program = CodeProgram(self._process, spec.pace, self._end_loading)

    def _end_loading(self) -> None:
        self.reply(None)
        request = self.answer_until(m.Compile, m.EndTest)
        if isinstance(request, _ENDING):
            self._request = request
            raise Served

    def _serve_a_test(self, spec: m.CodeSpec, session: pytest.Session) -> None:
        """It returns when the test is to end."""
        try:
            run = self._way_to_the_call(spec.target, session)
            run(lambda call: self._serve(self.program.ready(call)))
            while isinstance(self._request, m.Repeat):
                if self._request.renewed:
                    self._serve(None, functools.partial(self._call_anew, run))
                else:
                    run(lambda call: self._serve(None, self.program.whole(call)))
        except BaseException as error:
            if not isinstance(self._request, _ENDING):
                self.reply(None, self.describe_error(error))
                self._request = self.answer_until(m.EndTest)

    def _serve(self, answer: Any, call: Callable[[], Any] | None = None) -> None:
        if call:
            self.program.calls = [call]
            self.paced_driver = None
        self.reply(answer)
        self._request = self.answer_until(m.Repeat, m.EndTest)

    def _call_anew(self, run: Callable[[AtTheCall], None]) -> Any:
        """Only the call is timed, and not the way to it or back."""
        returned: list[Any] = []

        def time_it(call: Callable[[], Any]) -> None:
            whole = self.program.whole(call)
            with timed():
                returned.append(whole())

        with untimed():
            run(time_it)
        return returned[0]

    def _way_to_the_call(self, target: m.Target, session: pytest.Session) -> Callable[[AtTheCall], None]:
        file = self._moved(target.file)
        self._collection.module(file)
        if target.factory:
            factory = self._factory(*target.factory)
            return lambda at_the_call: at_the_call(call_of(factory, (), self._process))
        bytes_before = SYSTEM.own_memory()[0]
        item = self._collection.item(file, target)
        self._process.collection_mb = (SYSTEM.own_memory()[0] - bytes_before) / 2**20
        with untimed():  # These are the fixtures of the modules and classes that are left behind.
            session._setupstate.teardown_exact(item)
            self._process.enter_a_file(file)
        return functools.partial(self._runner.run, item, target)

    def _factory(self, file: str, module: str, name: str) -> Any:
        """pytest may have imported its file under another name."""
        file = self._moved(file)
        module = next((name for name, its_file in files_of_modules() if its_file == file), module)
        found = importlib.import_module(module)
        for part in name.split("."):
            if not hasattr(found, part):
                raise NotReached(f": there is no {name}")
            found = getattr(found, part)
        return found

    def _end_the_test(self) -> None:
        self.program = self.paced_driver = None
        self._process.end_a_test()
        self.release_free_memory()
        self.reply(None)

    def _moved(self, path: str) -> str:
        return moved(path, self._spec.root, self._spec.tree)
