"""Which tests exist, whether or not this run selected them. Pruning and renames go by this alone."""

from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

import pytest

from .handover import relative

Children = Mapping[str, frozenset[str]]  # of each file and class that was collected in full


def key_of(node: Any, start: Path) -> str:
    """Like a node id, but relative to `start`, so that neither rootdir nor the working folder changes it."""
    chain = node.listchain()
    file = next((index for index, parent in enumerate(chain) if isinstance(parent, pytest.File)), len(chain) - 2)
    return "::".join([relative(node.path, start), *(parent.name for parent in chain[file + 1 :])])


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
