"""One test's way to the gate. All that needs the disk or the environment is done before the test can patch those."""

import glob
import os
import sys
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pytest

from .. import settings
from ..request import Request
from ..service.client import Gate
from ..worker.code.tree import is_installed
from ..worker.messages import Invocation
from . import handover
from .collected import has_an_unfit_id, key_of
from .options import Options
from .rerun import update_command

# These decide how a process starts. Any other variable that a test sets may be meant for the runtime.
_NOT_FOR_A_MODEL = ("PATH", "PYTHON", "PYTEST_", "HOME", "TMP", "TEMP", "COV")
TIMER = pytest.StashKey[Any]()  # the settings of pytest-timeout's timer, while that runs


def template_of(
    config: pytest.Config,
    options: Options,
    run: handover.RunFacts,
    files: Sequence[str],
    path: Sequence[str],
    is_gone: Callable[[str], bool],
) -> Request:
    """What all requests of a run have in common. `path` is sys.path as it was before any conftest.py."""
    here = config.invocation_params.dir
    library = os.path.dirname(os.path.dirname(os.__file__))
    scripts = os.path.dirname(sys.executable)
    paths = [os.path.abspath(here / entry) for entry in path]
    invocation = Invocation(
        arguments=list(map(str, config.invocation_params.args)),
        folder=str(here),
        rootdir=str(config.rootpath),
        paths=[
            entry
            for entry in paths
            if not (is_installed(entry + os.sep) or entry.startswith(library) or entry == scripts)
        ],
        plugins=_plugins_from_an_index(config),
        files=list(files),
        pid=os.getpid(),
    )
    return Request(
        id="",
        name="",
        settings=settings.Settings(),
        folders=(config.rootpath,),
        baseline=None if options.tuning else run.baseline,
        baseline_path=run.home / options.baseline.name,
        base=options.base,
        invocation=invocation,
        outputs=(*options.reports, *filter(None, [options.profiles])),
        verbose=config.getoption("verbose", 0) > 0,
        is_gone=is_gone,
        update=options.update,
        reference_python=options.reference_python,
        fetch=options.fetch,
        keep_trace=options.profiles is not None,
        tuning=options.tuning,
    )


class Line:
    def __init__(
        self,
        gate: Gate,
        item: pytest.Item,
        options: Options,
        home: Path,
        be_alone: Callable[[], None],
    ) -> None:
        config = item.config
        self.callback = gate.callback
        self._gate = gate
        self._item = item
        self._be_alone = be_alone
        has_a_plain_id = "@" not in item.nodeid and not has_an_unfit_id(item)  # xdist adds a group after an @.
        self.test: dict[str, Any] = {
            "id": item.nodeid if has_a_plain_id else key_of(item, config.rootpath),
            "folders": (item.path.parent, config.rootpath),
            "test": key_of(item, home),
            "test_files": ("conftest.py", glob.escape(item.path.name), *config.getini("python_files")),
            "test_file": str(item.path),
            "accept": update_command(config, options.baseline, item),
        }

    def ask(self, function: Callable[..., Any], *arguments: Any, for_a_model: bool = False, **changes: Any) -> Any:
        if for_a_model:
            changed = os.environ.items() - self._gate.variables.items()
            changes["variables"] = {key: value for key, value in changed if not key.startswith(_NOT_FOR_A_MODEL)}
        # pytest-timeout's limit is for the test, and the gate has its own.
        item = self._item
        timer = item.stash.get(TIMER, None)
        if timer:
            item.config.hook.pytest_timeout_cancel_timer(item=item)
        try:
            self._be_alone()
            return self._gate.ask(function, *arguments, **self.test, **changes)
        finally:
            if timer:
                item.config.hook.pytest_timeout_set_timer(item=item, settings=timer)


def _plugins_from_an_index(config: pytest.Config) -> list[str]:
    """Their modules. Any other may be the project's own."""
    names = []
    for plugin, distribution in config.pluginmanager.list_plugin_distinfo():
        is_this_one = distribution.project_name == "pytest-ortperf"
        if isinstance(plugin, types.ModuleType) and (is_this_one or not distribution.read_text("direct_url.json")):
            names.append(plugin.__name__)
    return names
