"""Under xunit2, pytest's default, only the suite may have properties, so ours are moved there."""

from typing import Any

import pytest


class SuiteProperties:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        ours = [pair for pair in report.user_properties if str(pair[0]).startswith("ortperf.")]
        if ours and report.when == "teardown":
            report.user_properties = [pair for pair in report.user_properties if pair not in ours]
            plugins: Any = self._config.pluginmanager.get_plugins()
            for writer in (plugin for plugin in plugins if hasattr(type(plugin), "add_global_property")):
                for name, value in [("ortperf.test", report.nodeid), *ours]:
                    writer.add_global_property(name, value)
