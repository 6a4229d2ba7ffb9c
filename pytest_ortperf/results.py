"""Frozen records of what was measured and judged, and their JSON form."""

from typing import Any, Literal

import msgspec

from .errors import OrtPerfError
from .metrics import METRICS, Metrics
from .notes import Note, Notes
from .units import plural

Verdict = Literal["error", "over-limit", "regressed", "stale", "inconclusive", "new", "improved", "pass"]
Reference = Literal["unchanged", "twin", "model", "commit", "stored", "none"]

PHASES = ("load", "compile", "infer")


class Record(msgspec.Struct, frozen=True):
    pass


class PhaseMemory(Record, frozen=True):
    peak_mb: float
    kept_mb: float
    committed_mb: float | None = None


class PhaseVram(Record, frozen=True):
    peak_mb: float
    kept_mb: float
    shared_mb: float | None = None


class Check(Record, frozen=True):
    metric: str
    verdict: Verdict
    message: str = ""  # a sentence whose subject is the measurement's name
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    value: float | None = None
    against: float | None = None  # the limit, or the reference's figure
    tolerance: float | None = None
    floor: float | None = None  # the least change that counts, where that is more than the tolerance allows
    part: str = ""  # of the work, where several are judged each on its own
    than: str = ""  # names the other side, if a cost was held against one
    method: str = ""  # by which that was done
    note: Note | None = None  # what it has to say, until report/ has put that into `message`


class Agreement(Record, frozen=True):
    """How close one output is to the other side's."""

    max_error: float | None = None
    cosine: float | None = None  # the least over the rows of the last axis, and over the parts that are far off
    top1: float | None = None  # the share of rows whose largest value is in the same place
    same_labels: float | None = None  # the share of its classes, indices, flags or texts that are equal
    relative_error: float = 0  # the largest error, as a share of the largest old value in the same array
    error_outside_rows: float = 0  # the same, over its arrays that have no cosine
    part: str = ""  # names some values, or a whole array, that are far off
    part_similarity: float | None = None  # of that part: 1 if it is unchanged, and 0 if nothing is left of it
    mismatch: str = ""  # what no figure can tell, such as another shape
    other_text: str = ""  # names text that differs
    resized: bool = False  # It differs in shape or length.
    faults: list[str] = []  # values beyond the tolerances of `validate`, if that is set


class InputInfo(Record, frozen=True):
    shape: list[int]
    dtype: str
    why: str

    @property
    def signature(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


class Operator(Record, frozen=True):
    node: str
    type: str
    provider: str
    calls: float
    time_ms: float
    share: float
    shapes: str = ""


class OperatorChange(Record, frozen=True):
    type: str
    nodes_before: int
    nodes_after: int
    ms_before: float
    ms_after: float

    @property
    def added_ms(self) -> float:
        return self.ms_after - self.ms_before


class Tensor(Record, frozen=True):
    name: str
    kind: Literal["weight", "activation", "input"]
    producer: str
    shape: list[int]
    type: str
    bytes: int
    share: float
    operator: str = ""  # the type of its producer


class PeakTensors(Record, frozen=True):
    node: str
    tensors: list[Tensor]
    weight_bytes: int
    activation_bytes: int
    arena_in_use_bytes: int | None
    arena_held_bytes: int | None


class Profile(Record, frozen=True):
    operators: list[Operator]
    peak: PeakTensors | None = None


class Scaling(Record, frozen=True):
    metric: str
    sizes: list[int]
    values: list[float]
    repeats: list[int]
    skipped: list[int]
    exponent: float
    low: float
    high: float


Ending = Literal["gain", "no gain", "loss", "outputs differ", "failed", "not tried"]


class Trial(Record, frozen=True):
    """Ratios are cost, new over old."""

    remedy: str = ""
    outcome: Ending = "gain"
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    label: str = ""  # the remedy, with the value that it tried
    costs: dict[str, float] = {}  # the ratio for each goal
    outputs: str = ""
    remark: str = ""
    score: float | None = None
    missed: str = ""  # the limit on its outputs that it broke, such as "min_cosine=0.99"


class Best(Trial, frozen=True, kw_only=True):
    """A trial that fresh pairs have confirmed. The goal throughput takes no pairs, and so has no interval."""

    ratio: float = 1
    remedies: list[str]
    settings: dict[str, Any]
    model: str | None = None
    before: float = 0  # in the goal's unit


class Serving(Record, frozen=True):
    """One way to serve, and what it gave."""

    batch: int | None  # None if no axis is varied. An item is then a call.
    threads: int
    callers: int
    items_per_s: float | None = None  # None if it failed
    p95_ms: float | None = None
    ram_mb: float | None = None
    fault: str = ""  # the limits that it broke, or why it failed

    @property
    def label(self) -> str:
        batch = "" if self.batch is None else f"batch {self.batch}, "
        return f"{batch}{plural(self.threads, 'thread')}, {plural(self.callers, 'caller')}"


class Throughput(Record, frozen=True):
    start: Serving | None  # as the user runs it
    tried: list[Serving]
    chosen: Serving | None  # from a run of its own, at full length
    p95_limit: float | None = None
    unfinished: str = ""  # why the search stopped early


class Tuning(Record, frozen=True):
    goal: str
    best: Best | None
    trials: list[Trial]
    advice: list[str] = []  # lines
    interrupted: bool = False
    trade_off: Best | None = None  # without a best: a gain that was confirmed, but whose outputs missed their limit
    throughput: Throughput | None = None


class AuditRow(Record, frozen=True):
    stage: str
    topology: str
    median_ms: dict[int, float] = {}  # by node count
    exponent: float | None = None
    low: float | None = None
    high: float | None = None
    note: str = ""


class Step(Record, frozen=True):
    commit: str
    date: str
    ratios: dict[str, float]
    margins: dict[str, float]  # half the 95% interval of each ratio's logarithm
    gap: str  # what was not compared
    score_before: float | None = None
    score: float | None = None


class EntryHistory(Record, frozen=True):
    test: str
    name: str
    provider: str
    steps: list[Step]
    total: dict[str, float]  # of the steps that have a ratio
    margins: dict[str, float]
    score: float | None = None  # today's

    @property
    def gaps(self) -> int:
        return sum(bool(step.gap) for step in self.steps)

    @property
    def first_score(self) -> float | None:
        scores = (score for step in self.steps for score in (step.score_before, step.score))
        return next((score for score in scores if score is not None), self.score)


class History(Record, frozen=True):
    entries: list[EntryHistory]
    notes: list[str]


class Observation(Metrics, frozen=True, kw_only=True):
    """What a solo run showed, and where."""

    inputs: dict[str, InputInfo] = {}
    memory: dict[str, PhaseMemory] = {}
    vram: dict[str, PhaseVram] = {}
    idle_mb: float | None = None
    provider: str = ""
    on_device: bool = False
    runtime: str = ""
    machine: str = ""
    unworded: Notes = msgspec.field(default_factory=Notes)  # It is empty once report/ has put it into words.
    quantiles_ms: list[float] = []  # of the latencies, evenly spaced
    timeline: list[tuple[float, float, str]] = []


class Result(Observation, frozen=True, kw_only=True):
    """An observation with its verdict, and the reasons for that."""

    id: str
    name: str
    verdict: Verdict = "pass"
    reference: Reference = "none"
    checks: list[Check] = []
    notes: list[str] = []
    unchecked: list[str] = []
    may_fetch: bool = False  # --ortperf-fetch would compare some of that.
    agreement: dict[str, Agreement] = {}  # by output
    error: str | None = None
    accept: str | None = None
    cause: str = ""  # the first that its explanation names, or else the first change that was not compared
    explanation: list[str] = []
    details: list[str] = []
    operator_changes: list[OperatorChange] = []
    profile: Profile | None = None
    scaling: Scaling | None = None
    tuning: Tuning | None = None
    compared_with: str = ""  # the other side of its pairs, in a few words
    failed_by: str = ""  # the rule by which it fails, though its verdict does not
    candidate_of: str = ""  # the model that it is ranked against, beside others
    label: str = ""  # what a report calls it, which depends on the other results in that report
    _fetch_outputs: Any = None
    _value: Any = None

    @property
    def value(self) -> Any:
        """What the function of ortperf.call returned in the test, or what the command of ortperf.command printed."""
        return self._value

    @property
    def outputs(self) -> dict[str, Any]:
        """The outputs of one run, by name. The first use starts a worker to get them."""
        if self._fetch_outputs is None:
            raise OrtPerfError("this result has no outputs: only one that ortperf(model) returned has")
        return dict(self._fetch_outputs())

    def __await__(self) -> Any:
        """In an async test, ortperf.call may be awaited, and need not be."""
        yield from ()
        return self

    def __repr__(self) -> str:
        return f"<Result {self.name}: {self.verdict}, p50_ms={self.p50_ms}, ram_mb={self.ram_mb}>"


def to_json(result: Result) -> dict[str, Any]:
    flat = msgspec.to_builtins(msgspec.structs.replace(result, _fetch_outputs=None, _value=None))
    del flat["_fetch_outputs"], flat["_value"], flat["unworded"], flat["label"]
    for check in flat["checks"]:
        del check["note"]
    head = {key: flat.pop(key) for key in ("id", "name", "verdict", "reference")}
    return head | {"metrics": {key: flat.pop(key) for key in METRICS}} | flat  # type: ignore[no-any-return]


def from_json(listed: Any) -> list[Result]:
    """Read a list of what `to_json` gives."""
    flat = []
    for nested in msgspec.convert(listed, list[dict[str, Any]]):
        metrics = msgspec.convert(nested.get("metrics", {}), dict[str, Any])
        flat.append(nested | metrics | {"_fetch_outputs": None, "_value": None})
    return msgspec.convert(flat, list[Result])
