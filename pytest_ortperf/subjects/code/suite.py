"""What the tests of one run share: the project, the processes of its sides, and what has been learned of those."""

import re
from dataclasses import dataclass, field
from typing import Any

from ...backends.protocol import Refusal
from ...host.workspace import Workspace
from ...request import Request
from ...sides.blueprints import Blueprints
from ...sides.pool import Pool
from ...sides.project import Project, project_of

_REFUSED_BY_THE_SYSTEM = re.compile("Permission denied|EACCES")


@dataclass(eq=False)
class Suite:
    project: Project
    blueprints: Blueprints
    pool: Pool
    space: Workspace  # of the run
    # By an old tree. Of each ignored file that was tried: the old code's own version, or None if it makes no other.
    own_versions: dict[Any, dict[str, str | None]] = field(default_factory=dict)
    unimportable: dict[Any, Refusal] = field(default_factory=dict)  # by an old side and a test file

    @staticmethod
    def of(request: Request, space: Workspace) -> "Suite":
        project = project_of(request, space)

        def new() -> Suite:
            blueprints = Blueprints(project, space.of_the_run)
            return Suite(project, blueprints, Pool(blueprints, space.of_the_run), space.of_the_run)

        return space.of_the_run.once((Suite, project), new)

    def makes_sides_otherwise_after(self, error: Refusal) -> bool:
        """A side has failed where the user's run passed. Whether one that is more like the work tree is to be tried."""
        blueprints = self.blueprints
        was_fenced_out = _REFUSED_BY_THE_SYSTEM.search(str(error)) and f"{self.project.root}/" not in str(error)
        if blueprints.has_spared_a_copy and not blueprints.copies_all:
            blueprints.copies_all = True
        elif blueprints.is_fenced and was_fenced_out:  # A fence also refuses new files in the folders above.
            blueprints.is_fenced = False
        else:
            return False
        self.pool.end_all()
        return True
