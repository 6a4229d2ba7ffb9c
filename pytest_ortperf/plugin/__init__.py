"""What pytest loads in every run. All else is imported only under --ortperf."""

from typing import TYPE_CHECKING, Any

import pytest

from ..errors import OrtPerfError
from . import marks, options

if TYPE_CHECKING:
    from .fixture import OrtPerf

_SKIP_REASON = "measures a model: run with --ortperf"
_RUNNER = "ortperf-runner"


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "ortperf(**settings): gate this test, with limits and settings such as max_ram_mb and p95_ms."
    )
    try:
        chosen = options.read(config)
        if chosen is None:
            return
        from . import handover
        from .runner import Runner

        if hasattr(config, "workerinput"):
            briefing = handover.unpack_briefing(config.workerinput["ortperf"], config.rootpath)
        else:
            from .controller import Controller

            controller = Controller(config, chosen)
            config.pluginmanager.register(controller, "ortperf-controller")
            briefing = controller.briefing
        config.pluginmanager.register(Runner(config, chosen, briefing), _RUNNER)
    except OrtPerfError as error:
        raise pytest.UsageError(f"ortperf: {error}") from None


def pytest_itemcollected(item: pytest.Item) -> None:
    if marks.takes(item, "ortperf") and not marks.own_markers(item):
        item.add_marker("ortperf")  # so that -m ortperf selects it


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.pluginmanager.has_plugin(_RUNNER):
        for item in items:
            if marks.takes(item, "ortperf"):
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
