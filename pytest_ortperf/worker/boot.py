"""Run as a script. Loads this folder as a package of its own, so the interpreter need not have pytest-ortperf."""

import gc
import importlib
import os
import signal
import sys
import types


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    gc.disable()  # it would slow the imports, and interrupt timed calls
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C, and ends this process

    # Messages get channels of their own: whatever is printed goes to stderr, and nothing can read a request.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    folder = os.path.dirname(os.path.abspath(__file__))
    # Python has put this folder on the path, with its links resolved. Its modules would shadow those of the user.
    resolved = os.path.dirname(os.path.realpath(__file__))
    # The arguments are folders that hold another runtime.
    sys.path[:] = sys.argv[1:] + [entry for entry in sys.path if entry not in (folder, resolved)]
    package = types.ModuleType("ortperf_worker")
    package.__path__ = [folder]
    sys.modules[package.__name__] = package
    importlib.import_module("ortperf_worker.system").SYSTEM.lead_family()
    if "ORTPERF_FENCE" in os.environ:
        importlib.import_module("ortperf_worker.system.fence").raise_as_asked()
    server = os.environ.pop("ORTPERF_SERVER", "server")
    importlib.import_module(f"ortperf_worker.{server}").serve(requests, replies)
    os._exit(0)  # tearing a large session down takes time and tells nothing


if __name__ == "__main__":
    main()
