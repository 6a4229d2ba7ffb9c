"""The processes of the sides. They are kept from one test to the next, with their imports and their wider fixtures."""

import contextlib
import shutil
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from ..backends.protocol import Connection
from ..errors import OrtPerfError
from ..host.workspace import Workspace
from ..worker.messages import EndTest
from .blueprints import Blueprints, Origin
from .side import Side

# Failing a test takes three pairs, and often a fourth.
_MOST_ALIKE = 4
_MOST_GROUPS = 6
# A group is kept only while this many times its memory is free, and this much more, on the disk too.
_HEADROOM = 3
_SPARE_BYTES = 2**30


@dataclass(eq=False)
class Group:
    """Processes that have run the same tests, in step."""

    key: Hashable
    sides: list[Side] = field(default_factory=list)
    connections: list[Connection] = field(default_factory=list)
    tests: set[str] = field(default_factory=set)


class Pool:
    """`space` is the workspace of the run."""

    def __init__(self, blueprints: Blueprints, space: Workspace) -> None:
        self._blueprints = blueprints
        self._space = space
        self._kept: list[Group] = []  # The oldest comes first.
        self._spare_sides: list[Side] = []
        space.cleanup.callback(self.end_all)

    @contextlib.contextmanager
    def lease(
        self,
        test: str,
        key: Hashable,
        origins: Sequence[Origin],
        start: Callable[[int, Side], Connection],
        *,
        reuse: bool,
    ) -> Iterator[Group]:
        """With `reuse`, the oldest group of that key which has not run the test. Without a key, it is not kept.

        A group in which anything went wrong is ended, since its sides may no longer have done the same.
        """
        alike = [group for group in self._kept if group.key == key and test not in group.tests]
        group = alike[0] if alike and reuse else Group(key)
        is_kept = False
        try:
            for origin in origins[len(group.sides) :]:
                group.sides.append(self._new_side(origin))
            for index in range(len(group.connections), len(origins)):
                group.connections.append(start(index, group.sides[index]))
            for connection in group.connections:
                connection.resume()
            yield group
            group.tests.add(test)
            is_kept = key is not None and self._keep(group)
        finally:
            if not is_kept:
                self._end([group])

    def end_all(self) -> None:
        self._end(list(self._kept))

    def _new_side(self, origin: Origin) -> Side:
        blueprint = self._blueprints.of(origin)
        side = self._spare_sides.pop() if self._spare_sides else self._blueprints.new_side()
        side.make(blueprint)
        return side

    def _keep(self, group: Group) -> bool:
        if group not in self._kept:
            if sum(other.key == group.key for other in self._kept) >= _MOST_ALIKE or not self._has_room_for(group):
                return False
            self._end(self._kept[_MOST_GROUPS - 1 :])
            self._kept.append(group)
        try:
            for connection in group.connections:
                connection.send(EndTest())
            for connection in group.connections:
                connection.receive(EndTest(), "teardown", lambda: None, 1)
                connection.suspend()  # Its threads and servers would disturb other measurements.
        except OrtPerfError:  # The figures stand, even if it crashes on the way out.
            return False
        return True

    def _has_room_for(self, group: Group) -> bool:
        """The first is kept in any case, since the next test would need as much."""
        machine = self._space.machine
        readings = [each.ram_reader(machine, each.pid).read() for each in group.connections]
        needed = _HEADROOM * sum(reading.resident for reading in readings if reading) + _SPARE_BYTES
        has_disk = shutil.disk_usage(self._space.folder).free > _HEADROOM * _SPARE_BYTES
        return not self._kept or (machine.free_memory() > needed and has_disk)

    def _end(self, groups: Sequence[Group]) -> None:
        """All are dismissed before any is waited for, so that they exit at the same time."""
        self._kept = [group for group in self._kept if group not in groups]
        with contextlib.ExitStack() as stack:
            for group in groups:
                stack.callback(self._spare_sides.extend, group.sides)
                for connection in group.connections:
                    stack.callback(connection.close)
                    connection.dismiss()
