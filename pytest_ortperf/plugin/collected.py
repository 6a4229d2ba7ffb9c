"""Which tests exist, whether or not this run selected them. Pruning and renames go by this alone."""

import os
import re
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

import pytest

from ..redaction import may_hold_a_secret, secret_variables
from ..worker.code.collection import by_function, names_within_its_file
from .handover import relative

Children = Mapping[str, frozenset[str]]  # of each file and class that was collected in full

_PLACE = pytest.StashKey[tuple[list[int], bool]]()
_UNSTABLE = re.compile(r" at 0x[0-9a-fA-F]{6,}| id='\d{8,}'")  # the address of an object, or of a mock


def key_of(node: Any, start: Path) -> str:
    """Like a node id, but relative to `start`, so that neither rootdir nor the working folder changes it."""
    names = names_within_its_file(node)
    if place := place_if_its_id_is_unfit(node):
        names[-1] = f"{node.originalname}[#{place[0]}]"
    return "::".join([relative(node.path, start), *names])


def place_of(item: pytest.Item) -> list[int]:
    """Its index among its function's parameters, and their count. Empty if it has none."""
    return item.stash.get(_PLACE, ([], False))[0]


def place_if_its_id_is_unfit(node: Any) -> list[int]:
    """An id that differs between processes, or holds a password, can go into no baseline or report."""
    place, is_unfit = node.stash.get(_PLACE, ([], False))
    return place if is_unfit else []


def no_longer_exists(test: str, home: Path, children: Children) -> bool:
    """Whether its file is gone, or one of its ancestors was collected in full and no longer holds it."""
    if not (home / test.partition("::")[0]).exists():
        return True
    parts = test.split("::")
    ancestry = ["::".join(parts[: depth + 1]) for depth in range(len(parts))]
    for depth, parent in enumerate(ancestry[:-1]):
        if parent in children and children[parent].isdisjoint([*ancestry[depth + 1 :], test.partition("[")[0] + "["]):
            return True
    return False


class CollectedTests:
    NAME = "ortperf-collected"

    def __init__(self, config: pytest.Config, home: Path) -> None:
        self._config = config
        self._home = home
        self.children: dict[str, frozenset[str]] = {}

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        secrets = secret_variables(os.environ)
        for alike in by_function([node for node in report.result if hasattr(node, "callspec")]).values():
            for index, item in enumerate(alike):
                its_id = item.callspec.id
                is_unfit = _UNSTABLE.search(its_id) or may_hold_a_secret(its_id, item.callspec.params, secrets)
                item.stash[_PLACE] = [index, len(alike)], bool(is_unfit)
        # --lf reports files without failures as empty.
        trusted = report.passed and not self._config.getoption("lf", False)
        if trusted and isinstance(collector, pytest.File | pytest.Class):
            self.children[key_of(collector, self._home)] = frozenset(map(self._key, report.result))
        return report

    def pytest_collection_finish(self) -> None:
        if hasattr(self._config, "workeroutput") and self._config.option.ortperf_prune:
            self._config.workeroutput[self.NAME] = {parent: list(keys) for parent, keys in self.children.items()}

    def _key(self, node: Any) -> str:
        key = key_of(node, self._home)
        # No parameters, as when the models were not downloaded: any of the old ones may still exist.
        unknown = any("empty parameter set" in str(mark.kwargs.get("reason")) for mark in node.own_markers)
        return key.partition("[")[0] + "[" if unknown else key
