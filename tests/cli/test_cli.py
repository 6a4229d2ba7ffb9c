import csv
import re

import models
import onnx
import pytest

from pytest_ortperf.cli import main
from pytest_ortperf.cli.measuring import _under_other_flags
from pytest_ortperf.cli.parser import parse
from pytest_ortperf.growth import build_log
from pytest_ortperf.report.writing import write_results

QUICK = ["--min-time=0", "--min-runs=5", "--tolerance=80%", "--startup-tolerance=900%"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, model in {
        "old": models.unary("Abs"),
        "new": models.unary("Abs", *["Erf"] * 9),
        "att": models.attention(),
    }.items():
        onnx.save(model, f"{name}.onnx")


def test_run_shows_figures_memory_and_a_profile(capsys):
    assert main(["run", "att.onnx", "--dim", "sequence_length=512", "--profile", *QUICK]) == 0
    shown = capsys.readouterr().out
    assert all(part in shown for part in ("p95", "Memory by phase", "float32[1,512,16]", "Softmax", "at the peak"))


def test_compare_exits_with_1_on_a_regression_and_report_converts_it(capsys, tmp_path):
    assert main(["compare", "old.onnx", "new.onnx", "-o", "r.json", *QUICK]) == 1
    assert "slower than old" in capsys.readouterr().out
    assert main(["report", "r.json", "-o", "r.md", "-o", "r.html"]) == 0
    assert "Erf" in capsys.readouterr().out and "Erf" in (tmp_path / "r.md").read_text()
    assert main(["compare", "new.onnx", "old.onnx", *QUICK]) == 0


def test_a_converted_report_still_names_the_tests_that_were_not_gated(capsys, tmp_path):
    write_results(tmp_path / "r.json", [], {"test_it": "it was skipped"})
    assert main(["report", "r.json", "-o", "r.md", "-o", "r.html"]) == 0
    for text in (capsys.readouterr().out, (tmp_path / "r.md").read_text(), (tmp_path / "r.html").read_text()):
        assert "Not gated, since it was skipped: test_it" in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("compare gone.onnx new.onnx", "model not found"),
        ("run att.onnx --dim 5", "expected NAME=VALUE"),
        ("run att.onnx --shape x=1,a", "whole number"),
        ("report old.onnx", "old.onnx"),
        ("audit --sizes 10,20", "three or more"),
    ],
)
def test_bad_input_exits_with_2(capsys, arguments, cause):
    assert main(arguments.split()) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_the_audit_verifies_stages_and_marks_what_it_cannot_isolate(capsys, tmp_path):
    assert main(["audit", "--sizes=50,100,200", "--graph=dead_fanout", "--repeats=1", "--csv=a.csv"]) == 0
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [row["nodes"] for row in rows if row["stage"] == "build"] == ["50", "100", "200"]
    (dead,) = [row for row in rows if row["stage"] == "dead_node_removal"]
    assert dead["median_ms"] == "" and "not isolated: 50 of 50 nodes are left" in dead["note"]
    assert re.search(r"build: +50 +100 +200 +exponent\ndead_fanout", capsys.readouterr().out)


@pytest.mark.slow
def test_the_audit_times_each_optimiser_by_itself(tmp_path):
    graphs = ["--graph=silu_chain", "--graph=reverse_constant_chain"]
    assert main(["audit", "--sizes=50,100,200", *graphs, "--repeats=1", "--csv=a.csv"]) == 0
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    for stage in ("constant_folding", "fusion"):
        timed = [row["nodes"] for row in rows if row["stage"] == stage and float(row["median_ms"]) > 0]
        assert timed == ["50", "100", "200"]


def test_a_pass_is_not_charged_for_resolving_the_one_before():
    lines = [
        ("23:59:59.990", "GraphTransformer First modified: 0 with status: OK"),
        ("00:00:00.010", "GraphTransformer Folding modified: 1 with status: OK"),
        ("00:00:00.500", "GraphTransformer Next modified: 0 with status: OK"),
        ("00:00:00.505", "GraphTransformer Folding modified: 0 with status: OK"),
        ("00:00:01.000", "Done saving initialized tensors"),
        ("00:00:01.007", "Session successfully initialized."),
    ]
    log = "".join(f"2026-01-01 {time} [I:onnxruntime:, a.cc:1 Apply] {text}\n" for time, text in lines)
    assert build_log.spans(log) == pytest.approx({"Folding": 25, build_log.AFTER_WEIGHTS: 7})


def test_the_help_groups_its_flags(capsys):
    with pytest.raises(SystemExit):
        main(["run", "--help"])
    text = capsys.readouterr().out
    order = ["inputs:", "--dims", "the runtime:", "--threads", "limits:", "--p95-ms", "comparing:", "--tolerance "]
    assert sorted(order, key=text.index) == order and text.startswith("usage: ortperf run MODEL [options]")


def test_the_flags_of_a_try_add_to_the_shared_ones_for_that_candidate_only():
    given = parse(["compare", "old.onnx", "--option", "enable_mem_pattern=0", "--io-binding"])
    given.progress = None
    first = _under_other_flags(given, "--option enable_cpu_mem_arena=0 --threads 2").request.settings
    second = _under_other_flags(given, "--static-shapes").request.settings
    assert first.options == {"enable_cpu_mem_arena": False, "enable_mem_pattern": False}
    assert second.options == {"enable_mem_pattern": False}
    assert (first.threads, first.io_binding, first.static_shapes) == (2, True, False)
    assert (second.threads, second.io_binding, second.static_shapes) == (1, True, True)
