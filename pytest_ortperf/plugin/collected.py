"""Which tests exist, whether or not this run selected them. Pruning and renames go by this alone."""

import os
import re
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from ..redaction import may_hold_a_secret, secret_variables
from ..worker.code.collection import by_function, names_within_its_file
from .handover import relative

_PLACE = pytest.StashKey[list[int]]()
_HAS_AN_UNFIT_ID = pytest.StashKey[bool]()
_UNSTABLE = re.compile(r" at 0x[0-9a-fA-F]{6,}| id='\d{8,}'")  # the address of an object, or of a mock


def key_of(node: Any, start: Path) -> str:
    """Like a node id, but relative to `start`, so that neither rootdir nor the working folder changes it."""
    names = names_within_its_file(node)
    if has_an_unfit_id(node):
        names[-1] = f"{node.originalname}[#{place_of(node)[0]}]"
    return "::".join([relative(node.path, start), *names])


def place_of(item: pytest.Item) -> list[int]:
    """Its index among its function's parameters, and their count. Empty if it has none."""
    return item.stash.get(_PLACE, [])


def has_an_unfit_id(node: pytest.Item | pytest.Collector) -> bool:
    """An id that differs between processes, or holds a password, can go into no baseline or report."""
    return node.stash.get(_HAS_AN_UNFIT_ID, False)


class CollectedTests:
    NAME = "ortperf-collected"

    def __init__(self, config: pytest.Config, home: Path) -> None:
        self._config = config
        self._home = home
        self.children: dict[str, set[str]] = {}  # of each file and class that was collected in full

    def no_longer_exists(self, test: str) -> bool:
        """Whether its file is gone, or one of its ancestors was collected in full and no longer holds it."""
        parts = test.split("::")
        if not (self._home / parts[0]).exists():
            return True
        ancestry = ["::".join(parts[: depth + 1]) for depth in range(len(parts))]
        for depth, parent in enumerate(ancestry[:-1]):
            signs = [*ancestry[depth + 1 :], test.partition("[")[0] + "["]
            if parent in self.children and self.children[parent].isdisjoint(signs):
                return True
        return False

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
                item.stash[_PLACE] = [index, len(alike)]
                item.stash[_HAS_AN_UNFIT_ID] = bool(is_unfit)
        # --lf reports files without failures as empty.
        trusted = report.passed and not self._config.getoption("lf", False)
        if trusted and isinstance(collector, pytest.File | pytest.Class):
            self.children[key_of(collector, self._home)] = set(map(self._key, report.result))
        return report

    def pytest_collection_finish(self) -> None:
        if hasattr(self._config, "workeroutput") and self._config.option.ortperf_prune:
            self._config.workeroutput[self.NAME] = self.children

    def _key(self, node: Any) -> str:
        key = key_of(node, self._home)
        # No parameters, as when the models were not downloaded: any of the old ones may still exist.
        unknown = any("empty parameter set" in str(mark.kwargs.get("reason")) for mark in node.own_markers)
        return key.partition("[")[0] + "[" if unknown else key
