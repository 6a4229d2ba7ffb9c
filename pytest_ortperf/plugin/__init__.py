"""What pytest loads in every run. All else is imported only under --ortperf."""

import os
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from ..errors import OrtPerfError
from . import marks, options

if TYPE_CHECKING:
    from ..service.client import Gate
    from .fixture import OrtPerf

_SKIP_REASON = "measures a model: run with --ortperf"
_RUNNER = "ortperf-runner"  # A side's pytest has a plugin of this name from its start.
_GATE = pytest.StashKey["Gate"]()
_PATH_AT_THE_START = list(sys.path)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """The gate's process starts before any conftest.py can patch or set anything."""
    if options.measures(early_config.known_args_namespace) and not early_config.pluginmanager.has_plugin(_RUNNER):
        _gate_of(early_config)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "ortperf(**settings): gate this test, with limits and settings such as max_ram_mb and p95_ms."
    )
    config.addinivalue_line("markers", "no_ortperf: leave this test out of the gate.")
    if config.pluginmanager.has_plugin(_RUNNER):
        return
    try:
        chosen = options.read(config)
        if chosen is None:
            return
        from . import handover
        from .runner import Runner

        if hasattr(config, "workerinput"):
            shared = handover.unpack_run(config.workerinput["ortperf"], config.rootpath)
        else:
            from .controller import Controller

            controller = Controller(config, chosen, _gate_of(config).address)
            config.pluginmanager.register(controller, "ortperf-controller")
            shared = controller.run
        config.pluginmanager.register(Runner(config, chosen, shared, _gate_of(config), _PATH_AT_THE_START), _RUNNER)
    except OrtPerfError as error:
        raise pytest.UsageError(f"ortperf: {error}") from None


def _gate_of(config: pytest.Config) -> "Gate":
    """The xdist workers of a host join the gate of their controller."""
    from ..service.client import ADDRESS_VARIABLE, Gate

    if _GATE not in config.stash:
        is_pytest_s_own_process = list(config.invocation_params.args) == sys.argv[1:] and "pytest" in sys.argv[0]
        try:
            config.stash[_GATE] = Gate(os.environ.pop(ADDRESS_VARIABLE, None), is_pytest_s_own_process)
        except OrtPerfError as error:
            raise pytest.UsageError(f"ortperf: {error}") from None
        config.add_cleanup(config.stash[_GATE].close)
    return config.stash[_GATE]


def pytest_itemcollected(item: pytest.Item) -> None:
    if marks.takes(item, "ortperf") and not marks.closest(item):
        item.add_marker("ortperf")  # so that -m ortperf selects it


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for item in items:
        if marks.takes(item, "ortperf") and marks.closest(item) == "no_ortperf":
            item.add_marker(pytest.mark.skip(reason="measures a model, and has the marker no_ortperf"))
        elif marks.takes(item, "ortperf") and not config.pluginmanager.has_plugin(_RUNNER):
            item.add_marker(pytest.mark.skip(reason=_SKIP_REASON))


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if not config.pluginmanager.has_plugin(_RUNNER) and (flags := options.idle_flags(config)):
        text = f"ortperf: nothing was measured. Add --ortperf for {' and '.join(flags)} to take effect."
        terminalreporter.write_line(text, yellow=True)


@pytest.fixture
def ortperf(request: pytest.FixtureRequest) -> "OrtPerf":
    """Measure an ONNX model and judge it: ortperf("model.onnx", **settings) returns a Result."""
    runner = request.config.pluginmanager.get_plugin(_RUNNER)
    if runner is None:
        pytest.skip(_SKIP_REASON)
    fixture: OrtPerf = runner.fixture_for(request.node)
    return fixture
