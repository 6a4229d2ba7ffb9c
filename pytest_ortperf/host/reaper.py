"""Run as a script. When its parent goes, even by SIGKILL, it ends the parent's workers and removes their folder.

A worker cannot do this itself: while the runtime compiles or hangs, none of its Python code runs.
"""

import contextlib
import os
import signal
import sys
import time


def end_family(pid: int) -> None:
    """A worker leads a process group, unless it has only just started."""
    if sys.platform == "win32":
        os.system(f"taskkill /F /T /PID {pid} >NUL 2>&1")
        return
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)


def main(folder: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    workers: set[int] = set()
    for line in sys.stdin:
        (workers.add if line[0] == "+" else workers.discard)(int(line[1:]))
    for pid in workers:
        end_family(pid)
    for _ in range(50):  # a dying worker may hold its files for a moment
        if not os.path.exists(folder):
            return
        import shutil

        shutil.rmtree(folder, ignore_errors=True)
        time.sleep(0.05)


if __name__ == "__main__":
    main(sys.argv[1])
