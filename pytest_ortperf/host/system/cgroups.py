"""The limits that a container puts on CPUs and memory, from Linux's control groups of versions 1 and 2.

Each function takes the root of the file system, so that tests can give it a folder of their own.
"""

import contextlib
from pathlib import Path, PurePosixPath

_VERSION_2 = ""  # It has one hierarchy for all controllers, which is listed without a name.


def cpu_quotas(root: Path) -> list[int]:
    """Return how many whole CPUs each limit on this process allows."""
    quotas = []
    for controller, files in ((_VERSION_2, ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])):
        for group in _groups(root, controller):
            # A group without a limit has the quota "max" in version 2, and -1 in version 1.
            with contextlib.suppress(OSError, ValueError):
                quota, period = " ".join((group / file).read_text() for file in files).split()
                if int(quota) > 0:
                    quotas.append(int(quota) // int(period))
    return quotas


def room_in_cgroups(root: Path) -> list[int]:
    """Return how many more bytes each limit on this process allows. Cached files do not count, since they give way."""
    rooms = []
    versions = ((_VERSION_2, "memory.max", "anon"), ("memory", "memory.limit_in_bytes", "total_rss"))
    for controller, limit_file, usage_key in versions:
        for group in _groups(root, controller):
            with contextlib.suppress(OSError, ValueError, KeyError):
                usage = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                rooms.append(int((group / limit_file).read_text()) - int(usage[usage_key]))
    return rooms


def _groups(root: Path, controller: str) -> list[Path]:
    """Return the folders of this process's group and of all above it, since a limit may stand at any level.

    In a container, the group at the top is the container's own.
    """
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return []
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if controller in controllers.split(","):
            own = PurePosixPath(path)
            return [root / "sys/fs/cgroup" / controller / level.relative_to("/") for level in (own, *own.parents)]
    return []
