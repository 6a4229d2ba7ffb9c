"""Telling a side how to run a test again, up to one of its measurements."""

import types
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import msgspec
import pytest

from ..results import Result
from ..subjects.pipeline.targets import Form, TestTarget
from ..worker.code.one_test import names_within_its_file
from ..worker.code.pickling import pickled
from ..worker.messages import PartOfATest


def target_in(
    item: pytest.Item, form: Form, name: str, earlier: Sequence[Result], is_rival: bool = False
) -> TestTarget:
    """`earlier` has the results that the test has been given so far."""
    part = PartOfATest(
        file=str(item.path),
        names=names_within_its_file(item),
        form="rival command" if is_rival else form,
        name=name,
        arguments=_arguments(item.config),
        values=pickled((_options(item.config), list(map(_plain_fields, earlier)))),
    )
    return TestTarget(form, part, started_in=item.config.invocation_params.dir, plugins=_installed_plugins(item.config))


def _arguments(config: pytest.Config) -> list[str]:
    """Those that decide how tests are found and imported. None that writes a report is among them."""
    given = config.option
    arguments = ["--rootdir", str(config.rootpath), f"--import-mode={given.importmode}"]
    if given.inifilename:
        arguments += ["-c", str(config.inipath)]
    if given.confcutdir:
        arguments += ["--confcutdir", str(config.invocation_params.dir / given.confcutdir)]
    if getattr(given, "disable_plugin_autoload", False):
        arguments.append("--disable-plugin-autoload")
    for plugin in given.plugins:
        arguments += ["-p", plugin]
    for setting in given.override_ini or ():
        arguments += ["-o", setting]
    return arguments


def _options(config: pytest.Config) -> dict[str, Any]:
    """The side picks those that it needs. A value of a plugin's own class would have it import that plugin."""
    return {name: value for name, value in vars(config.option).items() if _is_plain(value)}


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (str, bool, int, float) or isinstance(value, PurePath)


def _plain_fields(result: Result) -> dict[str, Any]:
    return {name: value for name, value in msgspec.structs.asdict(result).items() if _is_plain(value)}


def _installed_plugins(config: pytest.Config) -> list[str]:
    """Their modules. One that was not installed from an index may be the project's own, and is left out."""
    names = []
    for plugin, distribution in config.pluginmanager.list_plugin_distinfo():
        if isinstance(plugin, types.ModuleType) and not distribution.read_text("direct_url.json"):
            names.append(plugin.__name__)
    return names
