"""Finding a test on a side. A file is collected only when one of its tests is asked for, so that test pays for it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pytest

from .. import messages as m
from ..clocks import untimed


class NotReached(Exception):
    def __init__(self, why: str = "") -> None:
        super().__init__(m.NOT_REACHED + why)


class NotImported(Exception):
    """Its cause says why."""


def names_within_its_file(node: Any) -> list[str]:
    """Of a test's classes, and then its own."""
    chain = node.listchain()
    file = max((index for index, each in enumerate(chain) if isinstance(each, pytest.File)), default=len(chain) - 2)
    return [each.name for each in chain[file + 1 :]]


def by_function(nodes: Sequence[Any]) -> dict[tuple[str, ...], list[Any]]:
    """The tests that each function's parameters make, in their order."""
    found = defaultdict(list)
    for node in nodes:
        found[_function_of(names_within_its_file(node))].append(node)
    return found


def _function_of(names: Sequence[str]) -> tuple[str, ...]:
    return (*names[:-1], names[-1].partition("[")[0]) if names else ()


class LazyCollection:
    def __init__(self) -> None:
        self._waiting: dict[str, pytest.Module] = {}  # by path
        self._items: dict[str, dict[tuple[str, ...], list[Any]]] = {}
        self._is_collecting = False
        self._failures: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        if self._is_collecting or not isinstance(collector, pytest.Module) or isinstance(collector, pytest.Package):
            return None
        self._waiting[str(collector.path)] = collector
        return pytest.CollectReport(collector.nodeid, "passed", None, [])

    def module(self, file: str) -> pytest.Module:
        """It is imported on the clock."""
        if file not in self._waiting:
            raise NotReached(": its file was not collected")
        try:
            self._waiting[file].obj  # noqa: B018
        except pytest.skip.Exception:
            raise NotReached(": it was skipped") from None
        except Exception as error:
            cause = error.__cause__ if isinstance(error, pytest.Collector.CollectError) else None
            raise NotImported from cause or error
        return self._waiting[file]

    def item(self, file: str, target: m.Target) -> pytest.Function:
        module = self.module(file)
        with untimed():
            if file not in self._items:
                self._is_collecting = True
                items = list(self._items_under(module))
                # Plugins mark tests here. Whether they would leave one out does not matter.
                module.ihook.pytest_collection_modifyitems(session=module.session, config=module.config, items=items[:])
                self._items[file] = by_function(items)
            alike = self._items[file].get(_function_of(target.names), [])
            named = [item for item in alike if item.name == target.names[-1]]
        if named:
            return named[0]  # type: ignore[no-any-return]
        if target.place and target.place[1] == len(alike):  # Its id may hold an address, a time or a path.
            return alike[target.place[0]]  # type: ignore[no-any-return]
        name = "::".join(_function_of(target.names))
        raise NotReached("\n".join([f": {name} was not collected", *self._failures[-1:]]))

    def _items_under(self, collector: pytest.Collector) -> Iterator[pytest.Item]:
        """Its collection has been announced already. A plugin may not bear that twice."""
        report = collector.ihook.pytest_make_collect_report(collector=collector)
        if report.failed:
            self._failures.append(report.longreprtext)
        for node in report.result:
            if isinstance(node, pytest.Item):
                node.ihook.pytest_itemcollected(item=node)
                yield node
            else:
                node.ihook.pytest_collectstart(collector=node)
                yield from self._items_under(node)
