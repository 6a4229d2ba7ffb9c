"""Run as a script. When its parent goes, even by SIGKILL, it ends the parent's workers and removes their folder.

A worker cannot do this itself: while the runtime compiles or hangs, none of its Python code runs.
"""

import os
import signal
import sys
import time


def main(folder: str, *search_path: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    workers: set[str] = set()
    for line in sys.stdin:
        (workers.add if line[0] == "+" else workers.discard)(line[1:])
    if workers:  # That is rare, so only now is anything more imported.
        sys.path[:] = search_path
        from pytest_ortperf.worker.family import Family, NotOurs

        for identity in workers:
            try:
                Family.of_an_orphan(identity).kill()
            except NotOurs:
                continue
    for _ in range(50):  # A dying worker may hold its files for a moment.
        if not os.path.exists(folder):
            return
        import shutil

        shutil.rmtree(folder, ignore_errors=True)
        time.sleep(0.05)


if __name__ == "__main__":
    main(*sys.argv[1:])
