"""The facts of the past: what an entry was recorded on, as far as git can bring that back."""

import math
from dataclasses import dataclass, field, replace

from ...baseline.file import MOST_BYTES, parse
from ...baseline.schema import PipelineEntry, Trend
from ...errors import OrtPerfError
from ...host.trees import Tree
from ...judge.pipeline import State, rebuilt
from ...samples import Offset
from ...units import listed
from .distributions import canonical
from .project import Inventory, Project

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


def at_merge_base(ref: str, project: Project, today: State) -> Past:
    commit = project.trees.repository.merge_base(ref)
    tree = project.tree_at(commit)
    return Past(replace(today, tree=tree), Code(tree, commit), recorded=False)


def as_recorded(
    entry: PipelineEntry, project: Project, used: Inventory, today: State, steps: int = _MOST_STEPS_BACK
) -> Past:
    state = _state(entry, project, used, today)
    repository = project.trees.repository if project.in_git else None
    if repository is None or (head := repository.commit("HEAD")) is None:
        return _without_history(state, project, today)

    baseline = project.name_of(project.baseline)
    landed = repository.first_to_add(entry.fingerprint, baseline) if baseline else None
    on = entry.on if entry.on and (entry.on == head or repository.is_ancestor(entry.on)) else None
    from_nothing = entry.factory is not None and entry.on is None  # the repository had no commit yet
    start, landing = {} if from_nothing else project.tree_at(on or landed or head), project.tree_at(landed or head)
    if landed is None:  # The entry is not committed yet, and neither are the files that will come with it.
        landing = {path: today.tree[path] for path in today.strays if path in today.tree} | landing
    edited = {name: blob for stored, blob in entry.edited.items() if (name := project.own_name(stored))}
    recorded = {name: blob for name, blob in {**edited, **state.tree}.items() if not project.is_aside(name)}

    def at_hand(path: str, blob: str) -> bool:
        return project.trees.held(path, blob) or today.tree.get(path) == blob

    def is_code(path: str) -> bool:
        return path.endswith(".py") and not project.looks_like_a_test(path)

    if missing := [path for path, blob in recorded.items() if blob and not at_hand(path, blob)]:
        project.trees.search_history(missing)
    found = rebuilt(start, recorded, landing, at_hand, is_code, {*state.used, *today.used})
    past = Past(replace(state, tree=found.tree), Code(found.tree, landed or on or head, bool(entry.on or from_nothing)))
    cut_off = not (on or from_nothing) and repository.shallow and not repository.commit(f"{landed or head}^")
    if found.lost:
        earlier = _earlier(entry, f"{landed}^" if landed else head, project) if steps else None
        code = as_recorded(earlier, project, used, today, steps - 1).code if earlier else None
        if earlier and isinstance(code, Code):
            why = f"no commit holds {listed(found.lost)} as recorded, so it is compared with {code.commit[:7]}"
            code = replace(code, offsets=_with_accepted(code.offsets, earlier.trend or Trend(), entry.trend or Trend()))
            return replace(past, code=code, notes=[f"{why} and what updates have accepted since"])
        if repository.shallow:
            return replace(
                past,
                code=f"this shallow clone lacks {listed(found.lost)} as recorded. Fetch the history (fetch-depth: 0)",
            )
        return replace(past, code=f"no commit holds {listed(found.lost)} as recorded. Go back to that version")
    notes = ["this clone is shallow, so of earlier commits only the files that its run used were compared"] * cut_off
    guessed = [path for path in found.guessed if not project.looks_like_a_test(path)]
    notes += [f"no commit holds {listed(guessed)} as recorded, which its run did not use"] * bool(guessed)
    return replace(past, exact=bool(on or from_nothing) and not guessed, notes=notes)


def _without_history(state: State, project: Project, today: State) -> Past:
    """The list of used files stands in. One that today's run did not use may be another platform's."""
    unused = project.blob_ids({name: project.root / name for name in state.tree if name not in today.tree})
    recorded = {name: blob for name, blob in state.tree.items() if unused.get(name) != blob}
    rest = {name: blob for name, blob in today.tree.items() if name not in today.used}
    note = "there is no history in git, so only the files that its run was seen to use were compared"
    why = "there is no history in git. Commit the recorded code together with its baseline"
    return Past(replace(state, tree=rest | recorded), why, False, [note])


def _state(entry: PipelineEntry, project: Project, used: Inventory, today: State) -> State:
    """Its tree is only the list of used files."""
    files, unkept = (
        {name: blob for stored, blob in side.items() if (name := project.own_name(stored))}
        for side in (entry.files, entry.untracked)
    )
    versions = {canonical(name): version for name, version in entry.distributions.items()}
    if entry.factory is None:
        # It had submodules among the unkept, every ignored file, outside models by name, and one owner of a namespace.
        files |= {name: blob for name, blob in unkept.items() if name in today.tree}
        outside = {blob for name, blob in unkept.items() if name.startswith("(")}
        by_name = {name: f"({name.partition(': ')[2]}" for name in today.unkept}
        moved = {n for n, blob in today.unkept.items() if n.startswith("(model ") and blob not in outside}
        moved -= {n for n in moved if any(by_name[n] == by_name[other] for other in today.unkept.keys() - moved)}
        unkept = {name: "" if name in moved else unkept.get(name, blob) for name, blob in today.unkept.items()}
        known = {top for name in versions for top in used.packages.get(name, ())}
        versions = {name: today.distributions[name] for name, tops in used.packages.items() if tops & known} | versions
    current = [name for name, figures in entry.machines.items() if figures.of == entry.fingerprint]
    systems = {name.partition(", ")[0] for name in current if ", " in name}
    return State(
        tree=files,
        used=set(files),
        unkept=unkept,
        distributions=versions,
        installed=versions,
        factory=entry.factory,
        args=entry.args,
        threads=entry.threads,
        python=entry.python,
        systems=systems,
        contents=entry.contents,
    )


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
