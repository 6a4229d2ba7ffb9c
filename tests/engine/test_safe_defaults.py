"""Changes that must not pass unseen, and what a baseline must not hold."""

import os
import signal
import sys

import models
import numpy as np
import onnx
import pytest
from project import git, measure

from pytest_ortperf.host.git import GitError, Repository
from pytest_ortperf.host.git import git as run_git
from pytest_ortperf.host.trees import Trees

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX names and signals")


def committed(folder, name):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("1")
    for words in (["init", "-b", "main"], ["add", "-A"], ["commit", "-m", "first"]):
        git(folder, *words)
    return Trees(Repository(folder)).today()


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_is_seen_though_git_was_told_not_to_look(tmp_path, flag):
    before = committed(tmp_path, "a.py")
    git(tmp_path, "update-index", flag, "a.py")
    assert Trees(Repository(tmp_path)).today() == before
    (tmp_path / "a.py").write_text("22")
    assert Trees(Repository(tmp_path)).today()["a.py"] != before["a.py"]


@posix
@pytest.mark.parametrize("name", ["wide\u3000space/a.py", "line\nbreak.py", '"quoted".py', "back\\slash.py"])
def test_an_edit_is_seen_under_any_name(tmp_path, name):
    before = committed(tmp_path, name)
    (tmp_path / name).write_text("22")
    assert Trees(Repository(tmp_path)).today()[name] != before[name]


@posix
@pytest.mark.parametrize(("name", "cause"), [("SIGKILL", "killed by SIGKILL"), ("SIGXFSZ", "temporary folder")])
def test_git_s_death_is_an_error(tmp_path, monkeypatch, name, cause):
    (tmp_path / "git").write_text(f"#!/bin/sh\nkill -{getattr(signal, name).value} $$\n")
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    with pytest.raises(GitError, match=cause):
        run_git(tmp_path, "status")


def save_with_a_branch(world, depth):
    """Its If node tests what its weights computed."""
    model = models.dense(depth, 16, "n")
    branch = onnx.helper.make_graph([], "branch", [], [])
    model.graph.node.append(models.node("If", ["v1"], ["chosen"], then_branch=branch, else_branch=branch))
    onnx.save(model, world.folder / "model.onnx")


def test_a_twin_whose_work_depends_on_values_serves_only_the_inputs_it_was_proved_on(world):
    real = {"v0": np.ones((1, 16), "f")}
    save_with_a_branch(world, 20)
    world.update()
    save_with_a_branch(world, 21)
    assert world.gate().reference == "twin"
    assert "proved on other inputs" in world.gate(inputs=real).unchecked[0]
    world.update(inputs=real)
    save_with_a_branch(world, 22)
    assert world.gate(inputs=real).reference == "twin"


def test_a_renamed_input_is_the_same_work(project):
    project.record(models.dense(2), "def test_m(ortperf): ortperf('model.onnx', inputs={'v0': [[1.0] * 256] * 32})")
    deeper = models.dense(24)
    deeper.graph.input[0].name = deeper.graph.node[0].input[0] = "features"
    project.save(deeper)
    project.replace("test_it.py", "'v0'", "'features'")
    assert project.gate().result["verdict"] == "regressed"


def test_the_other_side_does_not_overwrite_the_optimised_model(tmp_path):
    path = tmp_path / "optimised.onnx"
    measure(models.dense(2), against=models.dense(3), options={"optimized_model_filepath": path})
    assert len(onnx.load(path).graph.node) == 2


def test_a_baseline_names_no_stray_file_and_no_folder(project):
    project.save(models.tiny())
    project.tests("""
        import os, onnxruntime
        def service():
            options = onnxruntime.SessionOptions()
            options.add_session_config_entry("ep.context_file_path", os.path.abspath("context.onnx"))
            session = onnxruntime.InferenceSession("model.onnx", options)
            return session.get_inputs
        def test_service(ortperf): ortperf.pipeline(service)
    """)
    project.commit()
    project.write("offer from Acme.pdf", "secret")
    assert project.update().ret == 0
    assert project.gate().result["reference"] == "unchanged"
    text = project.baseline.read_text()
    assert "Acme" not in text and project.path.name not in text


def test_a_small_leak_is_counted_over_ten_thousand_calls(project):
    project.tests("""
        kept = []
        def service(): return lambda: kept.append(b"x" * (41_000 + len(kept) % 2))
        def test_service(ortperf): ortperf.pipeline(service, max_leak_mb=20, baseline=False)
    """)
    run = project.gate()
    assert run.result["verdict"] == "over-limit" and "with every call" in run.text
    assert run.result["metrics"]["leak_mb"] == pytest.approx(391, rel=0.15)
