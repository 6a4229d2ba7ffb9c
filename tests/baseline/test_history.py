"""What an update accepts, renamed tests, merges, the history and bisection."""

import csv
import json
import random
import shutil

import models
import msgspec
import pytest
from project import git
from report.test_reports import NASTY, Tags

from pytest_ortperf.backends.protocol import Refusal
from pytest_ortperf.baseline.file import read_baseline, twin_name
from pytest_ortperf.baseline.history import read_history
from pytest_ortperf.baseline.merge import store
from pytest_ortperf.baseline.schema import Update
from pytest_ortperf.cli import main
from pytest_ortperf.engine.bisect import Bisection
from pytest_ortperf.errors import OrtPerfError
from pytest_ortperf.report import history
from pytest_ortperf.results import EntryHistory, History, Step

GONE = {"is_gone": lambda test: True}


def commit(folder):
    if not (folder / ".git").exists():
        git(folder, "init", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "--allow-empty", "-m", "step")


def test_an_update_prints_and_stores_the_paired_ratio_and_not_the_machine_s_noise(world):
    world.record(20)
    world.slowness = 4
    world.save(24)
    result = world.update()
    assert (result.verdict, result.reference, world.entry.accepted["infer"]) == ("pass", "twin", 1.2)
    assert "accepted: infer +20.0% (95% interval +17.0% to +23.0%)" in world.changes[0]
    assert "p50" not in world.changes[0]
    assert world.baseline.read_text().splitlines()[8].startswith('      "accepted": {"infer": 1.2, ')
    before = world.baseline.read_bytes()
    world.update()
    assert world.baseline.read_bytes() == before


def test_small_steps_add_up_across_machines_squashed_commits_and_a_rename(world):
    world.record(50)
    commit(world.folder)
    for step, depth in enumerate((52, 54, 56, 58, 60)):
        world.name, world.slowness = f"machine {step}", 1 + step
        world.save(depth)
        world.update(request={"test": "renamed", **GONE} if step >= 3 else {})
        if step:
            commit(world.folder)
    (entry,) = read_history(world.baseline).entries
    assert (entry.test, len(entry.steps), entry.gaps) == ("renamed", 4, 0)
    assert entry.total["infer"] == pytest.approx(1.2, abs=1e-3) and entry.steps[0].ratios["infer"] == pytest.approx(
        1.08, abs=1e-3
    )
    assert entry.margins["infer"] == pytest.approx(5**0.5 * entry.steps[1].margins["infer"], rel=0.05)


def test_a_step_without_a_ratio_is_never_no_change(world, capsys):
    world.record(20)
    commit(world.folder)
    world.update(dims={"n": 9})
    commit(world.folder)
    stored = json.loads(world.baseline.read_text())
    stored["entries"][0] = {
        key: value for key, value in stored["entries"][0].items() if key not in ("trend", "not_compared")
    }
    stored["entries"][0]["model"]["sha256"] = "0" * 64
    world.baseline.write_text(json.dumps(stored))
    assert main(["history", str(world.baseline), "-o", str(world.folder / "h.json")]) == 0
    assert "unknown over 2 steps, with 2 steps not wholly compared" in capsys.readouterr().out
    (entry,) = json.loads((world.folder / "h.json").read_text())["entries"]
    assert entry["total"] == {"infer": None} and [step["infer"] for step in entry["steps"]] == [None, None]
    assert "other inputs" in entry["steps"][0]["not_compared"] and entry["steps"][1]["commit"] == "uncommitted"


def test_ratios_that_an_entry_only_carries_along_are_not_counted_again(world):
    world.record(20)
    commit(world.folder)
    world.save(24)
    world.update()
    commit(world.folder)
    store(world.baseline, [Update(msgspec.structs.replace(world.entry, libraries={"ops.so": "0" * 64}))])
    (entry,) = read_history(world.baseline).entries
    assert (entry.total["infer"], entry.gaps) == (pytest.approx(1.2), 1)


STEPS = [Step("a" * 40, "2026-01-01", {"infer": 1.1}, {"infer": 0.01}, ""), Step("b" * 40, "2026-01-02", {}, {}, NASTY)]
HISTORY = History([EntryHistory(NASTY, NASTY, "cpu", STEPS, {"infer": 1.1}, {"infer": 0.01})], [])


def test_names_stay_text_in_every_format_of_the_history():
    assert "img" not in Tags(history.as_html(HISTORY)).seen and "<img" not in history.as_markdown(HISTORY)
    rows = list(csv.DictReader(history.as_csv(HISTORY).splitlines()))
    assert [row["ratio"] for row in rows] == ["1.1", "", "1.1"] and rows[0]["test"].startswith("'=")
    assert "\x1b" not in "".join(history.summary(HISTORY, 80))


@pytest.mark.browser
def test_the_history_s_chart_in_a_browser(tmp_path):
    from playwright.sync_api import sync_playwright

    (tmp_path / "h.html").write_text(history.as_html(HISTORY), encoding="utf-8")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "h.html").as_uri())
        start, step = sorted(
            (circle.bounding_box() for circle in page.locator("circle").all()), key=lambda box: box["x"]
        )
        assert step["y"] < start["y"] and page.locator("rect.band").count() == 1 and not page.locator("img").count()


@pytest.mark.slow
def test_a_renamed_test_is_compared_with_its_old_entry_on_a_check_and_an_update(project):
    project.record(models.unary("Tanh"), "def test_old(ortperf): ortperf('model.onnx')\ndef test_stays(): pass")
    project.replace("test_it.py", "test_old(ortperf): ortperf('model.onnx')", "test_other(): pass")
    project.tests("def test_new(ortperf): ortperf('model.onnx')", "test_moved")
    project.save(models.unary(*["Tanh"] * 20))
    assert project.gate("test_moved.py").result["verdict"] == "stale"  # test_it.py was not collected
    result = project.gate("-k", "test_new").result
    assert result["verdict"] == "regressed" and "the entry of test_it.py::test_old" in result["notes"][0]
    project.update().stdout.fnmatch_lines(["*renamed from test_it.py::test_old*", "    accepted: infer +*"])
    assert [entry["test"] for entry in project.entries()] == ["test_moved.py::test_new"]


def test_an_ambiguous_match_names_its_candidates_and_a_living_test_keeps_its_entry(world):
    for test, depth in (("a", 20), ("b", 30)):
        world.record(depth, request={"test": test})
    assert world.gate().notes == []
    assert "the entry of b," in world.gate(request=GONE).notes[0]
    world.save(25)
    result = world.gate(request=GONE)
    assert result.verdict == "stale" and "a (model), b (model)" in result.notes[0]


@pytest.mark.parametrize("staged", [False, True], ids=["from the index", "from the text"])
@pytest.mark.slow
def test_an_update_mends_a_conflict_that_a_check_refuses(project, staged):
    def add(name):
        project.tests(f"def test_{name}(ortperf): ortperf('model.onnx')", f"test_{name}")
        project.update(f"test_{name}.py")
        project.commit()

    project.save(models.tiny())
    add("a")
    project.git("branch", "other")
    add("b")
    project.git("checkout", "other")
    add("c")
    git(project.path, "merge", "main", check=False)
    if staged:
        project.git("add", "-A")
    assert "merge conflict markers. To mend it, run: pytest --ortperf-update" in project.gate().text
    assert "mended the merge conflict" in project.update("test_a.py").text
    assert [entry["test"][-1] for entry in project.entries()] == ["a", "b", "c"]


@pytest.mark.parametrize("seed", range(12))
def test_two_branches_merged_by_git_and_updated_lose_no_entry_and_no_twin(world, seed):
    rng, folder = random.Random(seed), world.folder
    (folder / "tests").mkdir()

    def tests():
        return {path.name: int(path.read_text()) for path in (folder / "tests").iterdir()}

    def update(names):
        updates, is_gone = [], lambda test: test not in tests()
        for name in names:
            world.save(tests()[name])
            updates.append(world.outcome(request={"test": name, "update": True, "is_gone": is_gone}).update)
        store(world.baseline, list(filter(None, updates)), lambda key: is_gone(key[0]))
        (folder / "model.onnx").unlink(missing_ok=True)

    def work():
        for action in rng.choices(["add", "change", "rename", "remove"], k=3):
            path, new = folder / "tests" / rng.choice(sorted(tests())), folder / "tests" / rng.choice("defghij")
            if action == "rename":
                path.replace(new)
            elif action == "remove" and len(tests()) > 1:
                path.unlink()
            else:  # few depths, so that tests share twins
                (new if action == "add" else path).write_text(str(rng.randint(1, 4)))
        update(tests())
        commit(folder)

    for depth, name in enumerate("abc", 1):
        (folder / "tests" / name).write_text(str(depth))
    update(tests())
    commit(folder)
    git(folder, "branch", "other")
    work()
    git(folder, "checkout", "other")
    work()
    git(
        folder,
        "-c",
        f"merge.conflictStyle={rng.choice(['merge', 'diff3'])}",
        "merge",
        "-Xno-renames",
        "main",
        check=False,
    )
    for path in (folder / "tests").iterdir():
        if "<<<" in path.read_text():
            path.write_text(str(rng.randint(1, 5)))
    update(tests())

    baseline = read_baseline(world.baseline)
    assert sorted(test for test, _, _ in baseline.entries) == sorted(tests())
    for entry in baseline.entries.values():
        assert entry.operators["MatMul"].nodes == tests()[entry.test]
        assert twin_name(baseline.raw_twin(entry.twin)) == entry.twin


def test_a_twin_that_a_merge_lost_is_taken_from_git_and_an_update_clears_what_a_killed_one_left(world):
    world.record(20)
    commit(world.folder)
    twins = world.folder / "baseline.twins"
    (twins / world.entry.twin).rename(twins / f"{'0' * 16}.twin")
    commit(world.folder)
    world.save(22)
    result = world.gate()
    assert (result.verdict, result.reference) == ("regressed", "twin") and "Git still has it" in result.notes[0]
    store(world.baseline, [Update(world.entry)])
    assert [path.name for path in twins.iterdir()] == [world.entry.twin]


@pytest.mark.parametrize("first_bad", range(1, 17))
def test_bisection_finds_any_release_in_four_tries(first_bad):
    tried = []
    found = Bisection(list(range(17))).run(lambda release: tried.append(release) or release >= first_bad)
    assert found == (first_bad - 1, first_bad) and len(tried) == 4


def test_bisect_skips_and_names_what_cannot_run_and_explains_the_step(world, capsys):
    def fault(worker, request):
        if worker.runtime in ("1.4.0", "1.5.0"):
            raise (Refusal if worker.runtime == "1.4.0" else OrtPerfError)("it does not load")

    world.save(20)
    world.fault, world.runtime_slowness = fault, {f"1.{minor}.0": 1 + (minor >= 6) for minor in range(12)}
    arguments = ["bisect", str(world.folder / "model.onnx"), "--good", "1.1.0", "--bad"]
    assert main([*arguments, "1.10.0"]) == 0
    shown = capsys.readouterr().out
    assert (
        "skipped 1.5.0: it does not load" in shown and "100.0% slower than under 1.3.0" in shown and "MatMul" in shown
    )
    assert shown.splitlines()[-1] == "first bad release: 1.6.0 (or one that was skipped: 1.4.0, 1.5.0)"
    assert (main([*arguments, "1.3.0"]), main([*arguments, "1.3"]), main([*arguments, "1.0.0"])) == (1, 2, 2)


def test_a_version_over_the_limit_is_skipped_and_named(world, monkeypatch):
    world.record()
    monkeypatch.setattr("pytest_ortperf.baseline.history.MOST_BYTES", 5000)
    git(world.folder, "init")
    small = world.baseline.read_text()
    for text in (small + " " * 20_000, small):
        world.baseline.write_text(text)
        git(world.folder, "add", "-A")
        git(world.folder, "commit", "-m", "step")
    history = read_history(world.baseline)
    assert len(history.entries) == len(history.notes) == 1 and "larger than the limit" in history.notes[0]


def test_an_update_keeps_the_entry_of_a_test_that_inherits_the_same_method(project):
    project.save(models.tiny())
    project.write("base.py", "class Base:\n    def test_perf(self, ortperf): ortperf('model.onnx')")
    for name in "ab":
        project.tests("from base import Base\nclass TestIt(Base): pass", f"test_{name}")
        project.update(f"test_{name}.py")
    assert [entry["test"] for entry in project.entries()] == [f"test_{name}.py::TestIt::test_perf" for name in "ab"]
