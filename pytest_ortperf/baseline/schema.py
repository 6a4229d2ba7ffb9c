"""The records in a baseline file. This module imports nothing of the package, so no refactoring can change the file."""

import hashlib
from typing import Annotated, Any, ClassVar, Literal

import msgspec

FORMAT = 5  # each format only adds to the one before, so all are read by the same records

Figure = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Factor = Annotated[float, msgspec.Meta(ge=1e-9, le=1e12)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**60)]
Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
GitBlob = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{40,64}\Z")]
TwinName = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{16}\.twin\Z")]
FileName = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]{1,1000}\Z")]
Key = tuple[str, str, str]  # test, name, provider


class Stored(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class RuntimeRecord(Stored, frozen=True):
    package: str
    version: str
    browser: str | None = None  # with its version; from format 2

    @property
    def release(self) -> str:
        return f"{self.package} {self.version}"

    def __str__(self) -> str:
        return self.release + (f" in {self.browser}" if self.browser else "")


class SetupRecord(Stored, frozen=True):
    providers: Annotated[dict[str, dict[str, str]], msgspec.Meta(min_length=1)]
    threads: Annotated[int, msgspec.Meta(ge=0, le=1024)]
    options: dict[str, bool | int | str | list[str]] = {}
    io_binding: bool = False
    static_shapes: bool = False
    run_options: dict[str, str] = {}  # from format 2
    web_bundle: Annotated[str, msgspec.Meta(pattern=r"^onnxruntime-web(/[a-z]{1,20})?\Z")] | None = None  # format 3


class ModelRecord(Stored, frozen=True):
    sha256: Digest
    git: list[GitBlob] = []  # of the model file, then of its external files
    weight_bytes: Count | None = None
    denormals: Count = 0  # among the weights; from format 2
    file_bytes: Count | None = None  # from format 3


class PartFigures(Stored, frozen=True):
    cpu_ms: Figure
    p50_ms: Figure


class Figures(Stored, frozen=True):
    """What one class of machine measured."""

    of: str  # the entry's fingerprint at the time
    runtime: str
    load_ms: Figure | None = None
    compile_ms: Figure | None = None
    first_run_ms: Figure | None = None
    p50_ms: Figure | None = None
    p95_ms: Figure | None = None
    cpu_ms: Figure | None = None
    ram_mb: Figure | None = None
    vram_mb: Figure | None = None
    steady_ram_mb: Figure | None = None
    # From format 2:
    first_token_ms: Figure | None = None
    tokens_per_s: Figure | None = None
    calls_per_s: Figure | None = None
    cpu_percent: Figure | None = None
    values: str | None = None  # a digest of the inputs' values, unless they are the default ones
    parts: list[PartFigures] = []
    # From format 4, in which all figures cover the process's descendants too:
    serving_mb: Figure | None = None
    code_mb: Figure | None = None  # of steady_ram_mb, the machine code


class OperatorShare(Stored, frozen=True):
    nodes: Count
    share: Figure


class Keyed(Stored, frozen=True, tag_field="kind"):
    test: str
    name: str
    provider: str

    @property
    def key(self) -> Key:
        return (self.test, self.name, self.provider)


class Trend(Stored, frozen=True):
    """All that updates have accepted, so that a squashed commit loses no step."""

    gaps: Count = 0  # steps that were not wholly compared
    ratios: dict[str, Factor] = {}
    margins: dict[str, Figure] = {}  # half the 95% interval of each ratio's logarithm

    def since(self, then: "Trend") -> dict[str, tuple[float, float]]:
        """The ratio and the margin of all that was accepted after `then`, by name."""
        found = {}
        for name, total in self.ratios.items():
            variance = abs(self.margins.get(name, 0) ** 2 - then.margins.get(name, 0) ** 2)
            found[name] = total / then.ratios.get(name, 1), variance**0.5
        return found


class Measured(Keyed, frozen=True, kw_only=True):
    """An entry with figures. These fields are from format 2, and tell of the last update that changed it."""

    accepted: dict[str, Factor] = {}  # new over old, from pairs
    intervals: dict[str, tuple[Figure, Figure]] = {}
    not_compared: str | None = None
    renamed_from: tuple[str, str] | None = None  # test and name
    trend: Trend | None = None
    # From format 4. What the user's `score` function gave, which holds on every class of machine.
    score: Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)] | None = None

    def work(self) -> list[Any]:
        raise NotImplementedError

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self.work(), order="sorted")).hexdigest()[:12]

    def figures_for(self: Any, machine: str, runtime: str) -> Figures | None:
        """Another machine's update may have accepted a change that this class has not measured yet."""
        figures: Figures | None = self.machines.get(machine)
        current = figures and figures.of == self.fingerprint and figures.runtime in (str(self.runtime), runtime)
        return figures if current else None


class ModelEntry(Measured, frozen=True, tag="model"):
    model: ModelRecord
    inputs: dict[str, str]
    setup: SetupRecord
    runtime: RuntimeRecord
    twin: TwinName | None = None
    no_twin: str | None = None  # the reason
    cpu_nodes: Count | None = None
    operators: dict[str, OperatorShare] = {}
    # From format 2:
    input_sets: Count | None = None  # None: format 1 recorded it, and the next two are unknown
    input_shapes: str | None = None  # a digest of a list's shapes
    libraries: dict[str, Digest] = {}  # of native code, by file name
    calling: dict[str, str] = {}  # generate, feedback, callers and rate
    # From format 3. By quantity: the model's cost over its twin's, and half the 95% interval of the logarithm.
    twin_known: dict[str, tuple[Factor, Figure]] = {}
    # From format 4. An earlier twin has no kind, and may hold learned values.
    twin_kind: Literal["coarse", "exact"] | None = None
    twin_values: str | None = None  # a digest of the inputs on which it was proved, unless they are the default ones
    machines: dict[str, Figures] = {}

    @property
    def knows_values(self) -> bool:
        return self.input_sets is not None

    def work(self) -> list[Any]:
        return [
            self.model.sha256,
            self.inputs,
            self.setup,
            *filter(None, [self.input_shapes, self.libraries, self.calling]),
        ]


class CodeEntry(Measured, frozen=True, tag="pipeline"):
    """From format 2. Paths are relative to the baseline's folder."""

    runtime: RuntimeRecord
    files: dict[FileName, GitBlob] = {}  # the project's own
    untracked: dict[FileName, GitBlob] = {}  # models and programs that git cannot bring back
    distributions: dict[str, str] = {}
    sessions: dict[str, dict[str, str]] = {}  # their settings, by model
    calling: dict[str, str] = {}
    # From format 3:
    on: GitBlob | None = None  # the commit that was checked out
    edited: dict[FileName, GitBlob | None] = {}  # where the work tree differed from it, beside `files`
    factory: str | None = None  # digests of its code and of its arguments
    args: str | None = None
    threads: Annotated[int, msgspec.Meta(ge=0, le=1024)] | None = None
    python: str | None = None
    # From format 4:
    form: Literal["factory", "body", "call", "benchmark", "command"] | None = None  # None: an earlier format
    models: dict[FileName, ModelEntry] = {}  # those among `untracked`, each with its twin
    contents: dict[str, str] = {}  # a digest of each distribution's code, by which a fetched one is recognised
    # From format 5, which writes neither `factory` nor `args`:
    tree: str | None = None  # a digest of all that git keeps, for a clone that lacks the commit
    machines: dict[str, Figures] = {}

    knows_values: ClassVar[bool] = True

    @property
    def names_its_commit(self) -> bool:
        """Format 2 did not. In a later one, an entry without `on` was recorded before the first commit."""
        return bool(self.factory or self.tree)

    def work(self) -> list[Any]:
        later = [self.on, self.edited, self.factory, self.args, self.threads] if self.names_its_commit else []
        return [self.files | self.untracked, self.distributions, self.calling, *later]


class ScalingEntry(Keyed, frozen=True, tag="scaling"):
    metric: str
    sizes: list[Count]
    runtime: RuntimeRecord
    exponent: Figure
    low: Figure
    high: Figure


MeasuredEntry = ModelEntry | CodeEntry
Entry = MeasuredEntry | ScalingEntry


class Update(msgspec.Struct, frozen=True):
    """An entry to store. It brings its twins along, since it may come from another host."""

    entry: Entry
    twins: dict[str, bytes] = {}  # by name
    replaces: Key | None = None  # the entry of a test that was renamed
