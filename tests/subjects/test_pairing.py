"""Code is paired unless it is proved the same. Workers are scripted; git is real."""

import itertools
import json
import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from project import git
from scripted import cost_of

from pytest_ortperf.judge.code_changes import State, differences
from pytest_ortperf.judge.verdict import failing_flag, fails
from pytest_ortperf.report.text import message
from pytest_ortperf.report.wording import say
from pytest_ortperf.worker import messages as m

FETCH = {"fetch": True}
names = st.dictionaries(st.sampled_from("abc"), st.sampled_from("12"))
states = st.builds(State, tree=names, distributions=names, lacked=st.just("abc"))


@given(states, states)
def test_the_decision_is_the_same_in_both_directions_and_finds_every_difference(then, today):
    forth, back = differences(then, today), differences(today, then)
    assert [(c.kind, c.key) for c in forth.changes] == [(c.kind, c.key) for c in back.changes]
    assert bool(forth.changes) == (then != today)


def test_what_another_test_of_the_same_process_has_used_is_no_change():
    then = State(untracked={"own.onnx": "1"}, known_elsewhere={"2"}, distributions={"six": "1"}, lacked={"new"})
    today = State(untracked={"own.onnx": "1", "other.onnx": "2"}, distributions={"six": "1", "pandas": "1"})
    assert differences(then, today).changes == []
    today = State(untracked={"own.onnx": "2", "tool": "3"}, distributions={"six": "1", "new": "1"})
    assert [change.key for change in differences(then, today).changes] == ["own.onnx", "tool", "new"]


def test_a_distribution_that_comes_or_goes_is_a_note_between_systems_and_another_version_is_not():
    then = State(distributions={"colorama": "1", "six": "1"}, systems=["Windows"], python="3.11")
    today = State(distributions={"six": "2"}, installed={"six": "2"}, systems=["Linux"], python="3.12")
    found = differences(then, today)
    assert [change.text for change in found.changes] == ["six 1 to 2"]
    notes = list(map(say, found.remarks))
    assert "Python 3.11" in notes[0] and "colorama 1 is gone" in notes[1]
    assert differences(then, today, ["s*"]).changes == []


class Repo:
    def __init__(self, world):
        self.world, self.folder, self.numbers = world, world.folder, itertools.count()
        self.git("init", "-b", "main")
        for name in ("app/a.py", "app/b.py", "plugins/p.txt", "spare/fast.txt"):
            self.write(name, 1)
        self.write("spare/slow.txt", 1.5)
        self.commit()

    def git(self, *words):
        return git(self.folder, *words)

    def write(self, name, cost):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(f"{cost} {next(self.numbers)}\n" + "a line\n" * 9)

    def scale(self, name, factor):
        self.write(name, float((self.folder / name).read_text().split()[0]) * factor)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", "step")

    def update(self, **given):
        assert self.world.update(model=None, request=FETCH, **given).error is None

    def gate(self, request=(), **given):
        self.result = self.world.gate(model=None, request={**FETCH, **dict(request)}, **given)
        assert self.result.error is None
        return "red" if fails(self.result) or failing_flag(self.result, False, True) else "green"

    def land(self, how):
        """The branch `work`, whose own commits are then gone unless it is merged."""
        if how == "rebase":
            self.git("rebase", "main")
        self.git("checkout", "main")
        self.git("merge", *{"squash": ["--squash"], "merge": ["--no-ff", "-m", "merge"], "rebase": []}[how], "work")
        self.commit()
        self.git("branch", "-D", "work")

    def forget_what_is_unreachable(self):
        self.git("reflog", "expire", "--expire=now", "--all")
        self.git("gc", "--prune=now")

    @property
    def cost(self):
        return cost_of(self.folder, self.world.installed)


@pytest.fixture
def repo(world):
    made = Repo(world)
    made.update()
    made.commit()
    return made


def edit(repo, rng, folders=("app", "plugins")):
    files = sorted(file for folder in folders for file in repo.folder.glob(f"{folder}/*") if not file.is_symlink())
    repo.scale(rng.choice(files).relative_to(repo.folder), rng.choice([1, 1.5]))


def change(repo, rng):
    """None of them makes it faster, but for a deletion or a link."""
    kind = rng.choice(["edit", "edit", "add", "delete", "link", "rename", "dependency", "docs"])
    folder, fresh = rng.choice(["app", "plugins"]), f"n{next(repo.numbers)}.py"
    extra = sorted(repo.folder.glob(f"{folder}/n*"))
    if kind == "add" or (kind in ("delete", "rename") and not extra):
        repo.write(f"{folder}/{fresh}", rng.choice([1, 1.5]))
    elif kind == "delete":
        extra[0].unlink()
    elif kind == "rename":
        extra[0].rename(extra[0].with_name(fresh))
    elif kind == "link" and os.name == "posix":
        (repo.folder / folder / "link").unlink(missing_ok=True)
        (repo.folder / folder / "link").symlink_to(rng.choice(["../spare/fast.txt", "../spare/slow.txt"]))
    elif kind == "dependency":
        name = rng.choice(["left", "right"])
        repo.world.installed[name] = str(2 * int(repo.world.installed.get(name, 1)))
    elif kind == "docs":
        repo.write("README", 0)
    else:
        edit(repo, rng)


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 20))])
def test_in_any_history_red_means_slower_than_what_was_accepted(repo, seed):
    """So every difference is paired, an update clears it, and nothing else does but going back."""
    rng, accepted = random.Random(seed), repo.cost
    for _ in range(8):
        step = rng.choice(["change", "change", "update", "update, then edit", "branch", "machine"])
        if step == "machine":
            repo.world.name, repo.world.slowness = f"class {next(repo.numbers)}", rng.choice([0.3, 3])
        elif step == "branch":
            repo.git("checkout", "-b", "work")
            repo.scale("app/a.py", 1.5)
            repo.commit()
            repo.update()
            accepted = repo.cost
            repo.commit()
            repo.git("checkout", "main")
            repo.scale("app/b.py", rng.choice([1, 1.5]))
            repo.commit()
            repo.git("checkout", "work")
            repo.land(rng.choice(["squash", "merge", "rebase"]))
        else:
            change(repo, rng)
        if step.startswith("update"):
            repo.git("add", "plugins")  # An entry may not name an untracked file that the run was not seen to use.
            repo.update()
            accepted = repo.cost
        if step == "update, then edit":
            edit(repo, rng, ["app"])
        repo.commit()
        colour = repo.gate()
        if not repo.result.unchecked:
            assert colour == ("red" if repo.cost > accepted * 1.05 else "green"), step
        assert not repo.result.unchecked or "no commit holds" in repo.result.unchecked[0]
        assert colour == "green" or step != "update"


@pytest.mark.parametrize("how", ["squash", "rebase", "merge"])
@pytest.mark.parametrize(("after_the_update", "colour"), [(1, "green"), (1.2, "red")])
def test_a_branch_that_went_on_after_its_update_is_held_to_what_was_accepted(repo, how, after_the_update, colour):
    repo.git("checkout", "-b", "work")
    for factor, updates in ((1.5, True), (after_the_update, False)):
        repo.scale("app/a.py", factor)
        repo.update() if updates else None
        repo.commit()
    assert repo.gate({"base": "main"}) == colour
    repo.git("checkout", "main")
    repo.scale("app/b.py", 1)
    repo.commit()
    repo.git("checkout", "work")
    repo.land(how)
    repo.forget_what_is_unreachable()
    repo.world.name = "second"
    assert (repo.gate(), repo.result.unchecked) == (colour, [])
    assert repo.result.checks[0].ratio == pytest.approx(after_the_update, abs=0.002)


@pytest.mark.parametrize("name", ["app/a.py", "plugins/p.txt"])
def test_what_was_made_slower_between_an_update_and_its_commit_stays_red_until_the_next(repo, name):
    repo.scale("app/b.py", 1)
    repo.update()
    repo.scale(name, 1.2)
    repo.world.name = "second"
    for _ in range(2):
        repo.commit()
        assert repo.gate() == "red"
        repo.scale(name, 1)
    repo.update()
    repo.commit()
    assert (repo.gate(), repo.result.reference) == ("green", "unchanged")


def test_unseen_code_that_was_untracked_at_the_update_is_accepted_only_by_the_next(repo):
    repo.write("plugins/new.py", 1.5)
    repo.scale("app/a.py", 1)
    repo.update()
    assert "new.py" not in repo.world.baseline.read_text()
    repo.commit()
    repo.scale("app/a.py", 1)
    assert repo.gate() == "red"
    repo.update()
    repo.commit()
    assert repo.gate() == "green"


def test_an_update_for_a_harmless_change_of_an_unused_file_leaves_the_entry_as_it_is(repo):
    before = repo.world.baseline.read_bytes()
    repo.write("README", 0)
    repo.update()
    assert repo.world.baseline.read_bytes() == before
    assert (repo.gate(), repo.result.reference) == ("green", "commit")


def test_a_baseline_can_choose_no_code_but_that_of_the_ancestors_of_head(repo):
    repo.git("checkout", "-b", "stranger")
    repo.scale("app/a.py", 9)
    repo.commit()
    stranger, blob = repo.git("rev-parse", "HEAD", "HEAD:app/a.py").split()
    repo.git("checkout", "main")
    stored = json.loads(repo.world.baseline.read_text())
    stored["entries"][0] |= {"on": stranger, "files": {"app/a.py": blob}, "edited": {"--all": None, "../x": blob}}
    stored["entries"][0]["tree"] = "another"
    repo.world.baseline.write_text(json.dumps(stored))
    assert repo.gate() == "red" and "no commit holds app/a.py as recorded" in repo.result.unchecked[0]


@pytest.mark.parametrize(("factor", "colour"), [(1, "green"), (1.2, "red")])
def test_an_entry_of_format_2_goes_by_the_commit_that_brought_it(world, factor, colour):
    repo = Repo(world)
    repo.update()
    stored = json.loads(world.baseline.read_text())
    for name in ("on", "edited", "factory", "args", "python", "tree"):
        stored["entries"][0].pop(name, None)
    stored["entries"][0]["untracked"] = {".env": "1" * 40}
    world.baseline.write_text(json.dumps(stored))
    stored["entries"][0]["machines"]["first"]["of"] = world.entry.fingerprint
    world.baseline.write_text(json.dumps(stored))
    repo.commit()
    assert (repo.gate(), repo.result.reference) == ("green", "unchanged")
    repo.scale("plugins/p.txt", factor)
    repo.commit()
    assert (repo.gate(), repo.result.reference) == (colour, "commit")


@pytest.mark.parametrize(
    ("old", "new", "keeps_the_old"), [("v1/model.onnx", "v2/model.onnx", False), ("m/v1.onnx", "m/v2.onnx", True)]
)
def test_a_model_is_found_at_the_merge_base_under_its_former_path(world, old, new, keeps_the_old):
    repo, test = Repo(world), world.folder / "test_it.py"
    for name, depth in ((old, 20), (new, 22)):
        (world.folder / name).parent.mkdir(exist_ok=True)
        world.save(depth, name=name)
        world.save(5, name="other.onnx")
        test.write_text(f"def test(ortperf):\n    ortperf({name!r})\n")
        repo.commit()
    None if keeps_the_old else (world.folder / old).unlink()
    result = world.gate(model=new, request={"base": "HEAD~1", "test_file": str(test)})
    assert (result.verdict, result.checks[0].ratio) == ("regressed", 1.1) and f"{old} was taken" in result.notes[0]


def test_both_sides_of_every_pair_are_timed_on_one_cpu(world, repo):
    pinned, timed = set(), {}
    repo.scale("app/a.py", 1)

    def watch(worker, request):
        if isinstance(request, m.Run) and worker.spec.engines:
            timed[worker] = worker in pinned

    world.fault, world.pin = watch, lambda pids, *_: pinned.update(pids)
    assert world.gate(model=None).verdict == "pass"
    assert set(timed.values()) == {True}


def test_stored_figures_gate_beside_pairs_whose_old_side_is_not_exact(world):
    """The recorded version of a file is lost, so both sides get the slower one that was committed in its place."""
    repo = Repo(world)
    repo.scale("plugins/p.txt", 1)
    repo.update()
    repo.scale("plugins/p.txt", 3)
    repo.commit()
    repo.forget_what_is_unreachable()
    repo.scale("app/a.py", 1)
    assert (repo.gate(), repo.result.reference) == ("red", "commit")
    assert "no commit holds plugins/p.txt as recorded" in repo.result.notes[0]
    assert "stored best CPU time" in repo.result.checks[0].message


def test_a_gain_against_the_base_needs_no_update_unless_there_is_an_entry(world):
    repo = Repo(world)
    repo.scale("app/a.py", 0.5)
    repo.gate({"base": "main"})
    assert repo.result.verdict == "improved" and "To protect the gain" not in message(repo.result)
    repo.git("stash")
    repo.update()
    repo.commit()
    repo.git("stash", "pop")
    repo.gate({"base": "main"})
    assert repo.result.verdict == "improved" and "To protect the gain" in message(repo.result)
