"""The facts of the past: what an entry was recorded on, as far as git can bring that back."""

import math
from dataclasses import dataclass, field, replace

from ...baseline.file import MOST_BYTES, parse
from ...baseline.schema import PipelineEntry, Trend
from ...errors import OrtPerfError
from ...host.trees import Tree
from ...judge.pipeline import Rebuilt, State, is_a_model, place_of, rebuilt
from ...report import from_git
from ...samples import Offset
from ...sides.distributions import canonical
from ...sides.project import Project
from .today import Today

_MOST_STEPS_BACK = 8


@dataclass(frozen=True)
class Code:
    """What the old side runs."""

    tree: Tree
    commit: str  # that it is named by
    whole: bool = False  # the tree has every file that git would have added, so that no other stands in for one
    offsets: dict[str, Offset] = field(default_factory=dict)


@dataclass(frozen=True)
class Past:
    state: State
    code: Code | str  # or why there is none
    exact: bool = True  # else a file that the run was not seen to use may have been another
    notes: list[str] = field(default_factory=list)
    recorded: bool = True  # else only its tree is known, and the rest is taken to be as it is today
    has_gaps: bool = False  # An earlier release recorded it, and did not see all that it uses.


def at_merge_base(ref: str, today: Today) -> Past:
    commit = today.project.trees.repository.merge_base(ref)
    tree = today.project.tree_at(commit)
    state = replace(today.state, tree=tree)
    if tree != today.state.tree:  # Nothing tells what a build made of that tree.
        built = [name for name in today.used.programs if not name.startswith("(") and "node_modules" not in name]
        state = replace(state, untracked={**state.untracked, **dict.fromkeys(built, "unknown")})
    return Past(state, Code(tree, commit), recorded=False)


def as_recorded(entry: PipelineEntry, today: Today, steps: int = _MOST_STEPS_BACK) -> Past:
    state = _state(entry, today)
    unknown: list[str] = []
    if entry.form is None:
        state, unknown = _with_what_was_not_seen(state, entry, today)
    past = _with_its_tree(state, entry, today, steps)
    if not unknown:
        return past
    note = from_git.not_recorded_by_an_earlier_release(unknown)
    return replace(past, notes=[*past.notes, note], has_gaps=True)


def _with_its_tree(state: State, entry: PipelineEntry, today: Today, steps: int) -> Past:
    project = today.project
    head = project.trees.repository.commit("HEAD") if project.in_git else None
    if head is None:
        return _without_history(state, project, today.state)

    repository = project.trees.repository
    baseline = project.name_of(project.baseline)
    landed = repository.first_to_add(entry.fingerprint, baseline) if baseline else None
    on = entry.on if entry.on and (entry.on == head or repository.is_ancestor(entry.on)) else None
    from_nothing = entry.factory is not None and entry.on is None  # The repository had no commit yet.
    start = {} if from_nothing else project.tree_at(on or landed or head)
    found = _rebuilt(start, landed, head, state, entry, today)
    code = Code(found.tree, landed or on or head, whole=bool(entry.on or from_nothing))
    past = Past(replace(state, tree=found.tree), code)
    if found.lost:
        return _despite_lost_files(past, found.lost, entry, f"{landed}^" if landed else head, today, steps)

    notes = []
    knows_its_start = bool(on or from_nothing)
    if not knows_its_start and repository.shallow and not repository.commit(f"{landed or head}^"):
        notes.append(from_git.USED_FILES_IN_A_SHALLOW_CLONE)
    guessed = [path for path in found.guessed if not project.looks_like_a_test(path)]
    if guessed:
        notes.append(from_git.unused_files_lost(guessed))
    return replace(past, exact=knows_its_start and not guessed, notes=notes)


def _rebuilt(start: Tree, landed: str | None, head: str, state: State, entry: PipelineEntry, today: Today) -> Rebuilt:
    """`landed` is the commit that brought the entry."""
    project = today.project
    todays_tree = today.state.tree
    landing = project.tree_at(landed or head)
    if landed is None:  # The entry is not committed yet, and neither are the files that will come with it.
        landing = {path: todays_tree[path] for path in today.state.strays if path in todays_tree} | landing
    edited = {name: blob for stored, blob in entry.edited.items() if (name := project.own_name(stored))}
    recorded = {name: blob for name, blob in {**edited, **state.tree}.items() if not project.is_aside(name)}

    def at_hand(path: str, blob: str) -> bool:
        return project.trees.held(path, blob) or todays_tree.get(path) == blob

    def is_code(path: str) -> bool:
        return path.endswith(".py") and not project.looks_like_a_test(path)

    missing = [path for path, blob in recorded.items() if blob and not at_hand(path, blob)]
    if missing:
        project.trees.search_history(missing)
    return rebuilt(start, recorded, landing, at_hand, is_code, {*state.used, *today.state.used})


def _despite_lost_files(
    past: Past, lost: list[str], entry: PipelineEntry, before: str, today: Today, steps: int
) -> Past:
    """A squash may have dropped the recorded code. The entry at the commit `before` may still lead to its own."""
    earlier = _earlier(entry, before, today.project) if steps else None
    code = as_recorded(earlier, today, steps - 1).code if earlier else None
    if earlier and isinstance(code, Code):
        offsets = _with_accepted(code.offsets, earlier.trend or Trend(), entry.trend or Trend())
        note = from_git.earlier_commit_instead(lost, code.commit)
        return replace(past, code=replace(code, offsets=offsets), notes=[note])
    if today.project.trees.repository.shallow:
        return replace(past, code=from_git.files_not_fetched(lost))
    return replace(past, code=from_git.files_lost(lost))


def _without_history(state: State, project: Project, today: State) -> Past:
    """The list of used files stands in. One that today's run did not use may be another platform's."""
    unused = project.blob_ids({name: project.root / name for name in state.tree if name not in today.tree})
    recorded = {name: blob for name, blob in state.tree.items() if unused.get(name) != blob}
    rest = {name: blob for name, blob in today.tree.items() if name not in today.used}
    notes = [from_git.USED_FILES_WITHOUT_HISTORY]
    return Past(replace(state, tree=rest | recorded), from_git.NO_HISTORY, exact=False, notes=notes)


def _state(entry: PipelineEntry, today: Today) -> State:
    """Its tree is only the list of used files."""

    def by_own_name(stored: Tree) -> Tree:
        return {name: blob for path, blob in stored.items() if (name := today.project.own_name(path))}

    files = by_own_name(entry.files)
    untracked = by_own_name(entry.untracked)
    for name in files.keys() & today.used.untracked.keys():  # It was recorded before git was told to ignore it.
        untracked[name] = files.pop(name)
    if entry.factory is None:  # Format 2 had the files of submodules among the untracked ones.
        files |= {name: blob for name, blob in untracked.items() if name in today.state.tree}
    versions = {canonical(name): version for name, version in entry.distributions.items()}
    current = [name for name, figures in entry.machines.items() if figures.of == entry.fingerprint]
    return State(
        tree=files,
        used=set(files),
        # A program that is no longer used costs nothing, and its name may only be that for another system.
        untracked={name: blob for name, blob in untracked.items() if name in today.used.untracked or is_a_model(name)},
        distributions=versions,
        installed=versions,
        factory=entry.factory,
        args=entry.args,
        threads=entry.threads,
        python=entry.python,
        systems={name.partition(", ")[0] for name in current if ", " in name},
        contents=entry.contents,
    )


def _with_what_was_not_seen(state: State, entry: PipelineEntry, today: Today) -> tuple[State, list[str]]:
    """Formats 2 and 3 saw only one process, and no origin of a distribution. What they lack is taken to be today's."""
    untracked = _of_format_2(entry, state, today) if entry.factory is None else dict(state.untracked)
    places = set(map(place_of, untracked))
    unknown = {name: blob for name, blob in today.used.untracked.items() if place_of(name) not in places}
    versions = dict(state.distributions)
    for name, version in today.used.distributions.items():
        if versions.get(name) == version.partition(" @ ")[0]:
            versions[name] = version
        elif name not in versions and name not in today.used.imported_by_the_worker:
            versions[name] = unknown[name] = version
    if entry.factory is None:  # It knew only one owner of a namespace package.
        known = {top for name in versions for top in today.used.packages.get(name, ())}
        versions = {
            n: today.used.distributions[n] for n, tops in today.used.packages.items() if tops & known
        } | versions
    untracked |= {name: blob for name, blob in unknown.items() if name in today.used.untracked}
    same_args = state.args == today.target.args_digest(today.project.root, models=())
    args = today.state.args if same_args else state.args
    return replace(state, untracked=untracked, distributions=versions, installed=versions, args=args), list(unknown)


def _of_format_2(entry: PipelineEntry, state: State, today: Today) -> Tree:
    """It had every ignored file, and knew a model outside the project by its name alone."""
    outside = {blob for name, blob in entry.untracked.items() if name.startswith("(")}
    titles = {name.partition(": ")[2] for name, blob in today.used.untracked.items() if blob in outside}
    found = {}
    for name, blob in today.used.untracked.items():
        if not name.startswith("(model "):
            found[name] = state.untracked.get(name, blob)
        elif blob in outside or name.partition(": ")[2] in titles:
            found[name] = blob
        elif outside:
            found[name] = "unknown"
    return found


def _earlier(entry: PipelineEntry, commit: str, project: Project) -> PipelineEntry | None:
    """The entry that it replaced, if all steps since were wholly compared and changed only the project's files."""
    try:
        data = project.trees.repository.read(f"{commit}:{project.name_of(project.baseline)}", MOST_BYTES)
        found = parse(data, "the baseline").get(entry.key)
    except OrtPerfError:
        return None
    if not isinstance(found, PipelineEntry) or entry.trend is None or found.trend == entry.trend:
        return None
    rest = [(e.runtime, e.distributions, e.untracked, e.threads, (e.trend or Trend()).gaps) for e in (found, entry)]
    return found if rest[0] == rest[1] else None


def _with_accepted(offsets: dict[str, Offset], then: Trend, now: Trend) -> dict[str, Offset]:
    found = dict(offsets)
    for name, ratio in now.ratios.items():
        known = offsets.get(name, Offset())
        variance = abs(now.margins.get(name, 0) ** 2 - then.margins.get(name, 0) ** 2) + known.margin**2
        found[name] = Offset(known.shift + math.log(ratio / then.ratios.get(name, 1)), math.sqrt(variance))
    return found
