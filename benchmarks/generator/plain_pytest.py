"""The plugin of the plain experiment. It writes what each phase of one run has cost, and measures nothing twice."""

import json
import os
import resource
import subprocess
import time
import types

import pytest

COSTS = {}


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.thread_time() + children.ru_utime + children.ru_stime


def timed(phase):
    @pytest.hookimpl(wrapper=True)
    def hook():
        began = cpu_seconds()
        try:
            return (yield)
        finally:
            COSTS[phase] = COSTS.get(phase, 0) + cpu_seconds() - began

    return hook


pytest_collection = timed("start-up")
pytest_runtest_setup = timed("start-up")
pytest_runtest_call = timed("call")


def pytest_addoption(parser):
    parser.addini("ortperf_build", "")


def pytest_unconfigure():
    with open("/proc/self/status") as status:
        own = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    COSTS["memory"] = (own + COSTS.pop("child", 0)) / 1024
    with open(os.environ["PLAIN_COSTS"], "w") as stream:
        json.dump(COSTS, stream)


@pytest.fixture
def benchmark():
    return lambda function, *arguments: function(*arguments)


@pytest.fixture
def ortperf():
    return types.SimpleNamespace(
        call=lambda function: types.SimpleNamespace(value=function()),
        pipeline=lambda factory, args: factory(*args)(),
        command=run_a_command,
    )


def run_a_command(words, env):
    """A child's peak starts at its parent's, so a small shell stands between them."""
    script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1)[2])"
    command = ["python", "-S", "-c", script, *words]
    printed = subprocess.run(command, env=os.environ | (env or {}), check=True, capture_output=True).stdout
    COSTS["child"] = int(printed.split()[-1])
