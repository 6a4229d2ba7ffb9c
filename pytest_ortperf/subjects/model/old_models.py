"""Getting a model's old self: its twin with random weights, or its old file from git."""

from ...backends.protocol import Refusal
from ...baseline import git
from ...baseline.schema import ModelEntry
from ...errors import OrtPerfError
from ...host.workspace import Workspace
from ...judge.plan import Source
from ...notes import Note
from ...request import Request
from ...samples import Pair
from ...twins.archive import NoTwin
from ...twins.refill import refill, work_depends_on_weights
from ...workload.model import Model
from ..protocol import Comparison, Unavailable
from .base import AtBase
from .features import feature_reader
from .identity import values_digest
from .job import ModelJob, model_job

TURNED_OFF = "twin=False"


class OldModels:
    """Each is made once, when it is first needed."""

    def __init__(self, request: Request, space: Workspace) -> None:
        self._request = request
        self._space = space
        self._made: dict[Source, Model] = {}
        self.at_base: AtBase | None = None  # once the merge base has been looked up

    def get(self, source: Source, entry: ModelEntry | None, today: ModelJob) -> Model:
        """Raises Unavailable."""
        if source not in self._made:
            if entry and source == "twin":
                self._made[source] = self._refilled(entry, today)
            else:
                self._made[source] = self._from_git(source, entry, today)
        return self._made[source]

    def pairs_with_the_twin(self, comparison: Comparison) -> list[Pair]:
        """Those that the comparison took count towards the twin's proof, if the two sides differed in nothing else."""
        before = comparison.before
        after = comparison.after
        twin = self._made.get("twin")
        if not (before and after and twin and model_job(before).model.path == twin.path):
            return []
        return comparison.pairs if before.setup == after.setup and before.backend == after.backend else []

    def _from_git(self, source: Source, entry: ModelEntry | None, today: ModelJob) -> Model:
        folder = self._space.new_folder()
        try:
            if entry and source == "old model from git":
                return git.old_model(entry.model, today.model.path, self._request.baseline_path, today.folders, folder)
            assert self.at_base
            return self.at_base.model(folder)
        except OrtPerfError as error:
            raise Unavailable(str(error)) from None

    def _refilled(self, entry: ModelEntry, today: ModelJob) -> Model:
        try:
            twin = self._usable_twin(entry, today)
            self._space.progress("refilling the twin")
            return refill(twin, self._space.new_folder(), today.model, feature_reader(today, self._space))
        except Refusal as error:
            raise Unavailable(Note("did_not_run", source="twin", why=error)) from None
        except NoTwin as error:
            raise Unavailable(Note("no_twin", why=error)) from None

    def _usable_twin(self, entry: ModelEntry, today: ModelJob) -> bytes:
        if not self._request.settings.twin:
            raise NoTwin(TURNED_OFF)
        if not entry.twin:
            raise NoTwin(entry.no_twin or "none was recorded")
        twin = stored_twin(entry, self._request)
        if twin is None:
            raise NoTwin(f"the file {entry.twin} is missing")
        if not holds_for_the_inputs(twin, entry, today):
            raise NoTwin("its work depends on its values, and it was proved on other inputs; seed random ones")
        return twin


def stored_twin(entry: ModelEntry, request: Request) -> bytes | None:
    return request.baseline.twin(entry.twin) if entry.twin and request.baseline else None


def holds_for_the_inputs(twin: bytes, entry: ModelEntry, job: ModelJob) -> bool:
    """Whether the twin is known to do its model's work on today's input values."""
    proved_on = {entry.twin_values}
    if entry.twin_kind is None and entry.knows_values:  # Earlier formats have the digest only among their figures.
        proved_on = {figures.values for figures in entry.machines.values()}
    return values_digest(job) in proved_on or not work_depends_on_weights(twin, job.model)
