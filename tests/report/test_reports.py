import csv
import html.parser
import json
import re
import shutil
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_ortperf.report import terminal, writing
from pytest_ortperf.report.checks import change_of
from pytest_ortperf.report.markdown import markdown_report
from pytest_ortperf.report.page import html_report
from pytest_ortperf.report.spreadsheets import results_csv
from pytest_ortperf.report.text import message, told_once
from pytest_ortperf.results import Check, InputInfo, OperatorChange, PhaseMemory, Result, Scaling

NASTY = "=1+1|<img src=x onerror=alert(1)>`[a](http://b)\x1b[31m\n@someone ```"
SLOW = Result(
    id="tests/test_models.py::test_encoder[a-rather-long-parameter-name]",
    name="encoder",
    verdict="regressed",
    reference="twin",
    **dict.fromkeys(["load_ms", "compile_ms", "first_run_ms", "p50_ms", "p95_ms", "ram_mb"], 123.4),
    runs=30,
    checks=[Check("infer", "regressed", "is 12.3% slower", 1.123, 1.11, 1.136, 5.0, 4.5, 0.05)],
    memory={"load": PhaseMemory(10, 9), "compile": PhaseMemory(30, 20), "infer": PhaseMemory(25, 25)},
    quantiles_ms=[120, 123.4, 130],
    timeline=[(0, 0, "load"), (0.1, 30, "compile"), (0.2, 25, "infer")],
    operator_changes=[OperatorChange("Conv", 9, 10, 4.0, 4.5)],
)
GROWING = Result(
    id="t.py::test_growth",
    name="model",
    scaling=Scaling("compile_ms", [1, 2, 4], [1, 4, 16], [3, 2, 1], [8], 2, 1.9, 2.1),
)


def named(name):
    changes = {"operator_changes": [OperatorChange(name, 1, 2, 1, 2)], "inputs": {name: InputInfo([1], name, name)}}
    return msgspec.structs.replace(SLOW, id=name, name=name, notes=[name], explanation=[name], **changes)


RESULTS = [GROWING, SLOW, named(NASTY), Result(id="t.py::test_broken", name="gone", verdict="error", error="not found")]


def result(test, verdict="pass", reference="unchanged", **given):
    figures = {"load_ms": 25, "compile_ms": 10.4, "first_run_ms": 40.12, "p50_ms": 21.3, "p95_ms": 31, "ram_mb": 34}
    return Result(id=f"t.py::{test}", name="model", verdict=verdict, reference=reference, runs=30, **figures | given)


def paired(metric, verdict, before, after):
    ratio = after / before
    check = Check(metric, verdict, "", ratio, ratio * 0.99, ratio * 1.01, after, before, 0.05, than="its baseline")
    method = "tolerance 5%; 4 pairs"
    return msgspec.structs.replace(check, message=change_of(check, method), method=method)


MIX = [
    SLOW,
    result("test_detector"),
    result(
        "test_embedding",
        "regressed",
        "commit",
        compared_with="3f2a91c",
        checks=[paired("infer", "regressed", 1.2, 11.8), paired("ram", "regressed", 30, 45)],
    ),
    result(
        "TestChat::test_generation_with_a_long_prompt[smollm2-135m-instruct]",
        reference="twin",
        checks=[paired("decode", "pass", 20, 20.1)],
        first_token_ms=310.5,
        tokens_per_s=48.2,
        token_kb=45,
    ),
    result("test_service", "inconclusive", unchecked=["the runtime changed"], calls_per_s=20, cpu_percent=45.5),
    result("test_budget", "over-limit", checks=[Check("p95_ms", "over-limit", "", 1.03, value=31, against=30)]),
    result("test_faster", "improved", "twin", checks=[paired("infer", "improved", 9, 4.5)], accept="pytest -k faster"),
    result("test_on_the_gpu", "new", "none", on_device=True),
    GROWING,
    RESULTS[-1],
]


@pytest.mark.parametrize("width", [80, 120])
def test_the_summary_is_as_in_its_snapshot(width):
    lines = terminal.summary(MIX, width, colour=False, verbose=False)
    assert max(map(len, lines)) <= width and not any(" - " in f"{line} " for line in lines)
    assert lines == (Path(__file__).with_name("snapshots") / f"summary{width}.txt").read_text("utf-8").splitlines()


def test_colour_moves_nothing():
    coloured, plain = ("\n".join(terminal.summary(MIX, 80, colour, False)) for colour in (True, False))
    assert re.sub(r"\x1b\[\d+m", "", coloured) == plain != coloured


def test_memory_by_phase_adds_up():
    assert re.search(r"\+10 +\+20 +\+0 +30 +25", "\n".join(terminal.summary([SLOW], 80, False, verbose=True)))


def test_an_unknown_figure_is_never_zero():
    assert terminal.summary([result("test_it", load_ms=None)], 120, False, False)[4].split()[:2] == ["test_it", "?"]


def test_a_failure_says_by_how_much_then_why_then_what_to_do():
    failed = msgspec.structs.replace(MIX[2], explanation=["cause: it is fed more"], accept="pytest --ortperf-update")
    assert message(failed).splitlines() == [
        "model is 9.8 times slower than its baseline (1.2 to 11.8 ms)",
        "model uses 50.0% more RAM than its baseline (30 to 45 MB)",
        "  cause: it is fed more",
        "  measured (time): tolerance 5%; 4 pairs",
        "  measured (RAM): tolerance 5%; 4 pairs",
        "If this is intended: pytest --ortperf-update",
    ]


class Tags(html.parser.HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.seen = set()
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.seen |= {tag, *(name for name, _ in attributes)}


@given(st.text(min_size=1) | st.just(NASTY))
def test_names_stay_text_in_every_format(name):
    results = [named(name)]
    assert not re.search(r"[\x00-\x1f\x7f-\x9f]", "".join(terminal.summary(results, 80, False, True)))
    assert Tags(html_report(results)).seen <= Tags(html_report([named("plain")])).seen
    (row,) = csv.DictReader(results_csv(results).splitlines())
    assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in row.values())
    lines = markdown_report(results).splitlines()
    for table, bars in ((lines[2:5], 7), (lines[-3:], 8)):
        assert {line.count("|") for line in table} == {bars} and not re.search(r"[<@]|://|(?<!\\)[`\[]", table[-1])


def test_markdown_puts_failures_first_and_csv_keeps_errors():
    text = markdown_report(RESULTS)
    assert text.startswith("## ortperf: 3 failed (1 error, 2 regressed), 1 passed")
    assert text.index("test_broken") < text.index("test_encoder") < text.index("test_growth") and "````text" in text
    assert "t.py::TestA::test_b" in markdown_report([msgspec.structs.replace(SLOW, id="t.py::TestA::test_b")] * 2)
    last = list(csv.DictReader(results_csv(RESULTS).splitlines()))[-1]
    assert (last["verdict"], last["p50_ms"], last["message"]) == ("error", "", "gone: not found")


def test_a_json_report_reads_back(tmp_path):
    writing.write_results(tmp_path / "r.JSON", RESULTS)
    assert writing.read_report(tmp_path / "r.JSON") == (RESULTS, {})
    assert json.loads((tmp_path / "r.JSON").read_text())["results"][1]["metrics"]["p50_ms"] == 123.4


@pytest.mark.browser
@pytest.mark.parametrize(("scheme", "background"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(20, 23, 28)")])
def test_the_page_in_a_browser(tmp_path, scheme, background):
    from playwright.sync_api import sync_playwright

    writing.write_results(tmp_path / "r.html", RESULTS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(color_scheme=scheme, viewport={"width": 420, "height": 800})
        events = []
        for kind in ("request", "dialog", "pageerror", "console"):
            page.on(kind, lambda event: events.append(event))
        page.goto((tmp_path / "r.html").as_uri())
        assert len(events) == 1  # the request for the page itself
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == background
        assert page.evaluate("document.documentElement.scrollWidth") <= 420
        assert (page.locator("svg").count(), page.locator("img").count()) == (9, 0)
        assert "<img src=x" in page.inner_text("table")


def test_a_note_that_many_tests_share_is_told_once():
    passed = [result(f"test_{index}", notes=["both read it"]) for index in range(5)]
    for text in ("\n".join(terminal.summary(passed, 120, False, False)), markdown_report(passed)):
        assert text.count("both read it") == 1 and "test_0 and 4 more: both read it" in text
    told = {}
    first, second = (message(told_once(each, told)) for each in passed[:2])
    assert (first, second) == ("  note: both read it", "  note: see the notes of t.py::test_0")


if __name__ == "__main__":
    for columns in (80, 120):
        text = "\n".join([*terminal.summary(MIX, columns, colour=False, verbose=False), ""])
        Path(__file__).with_name("snapshots").joinpath(f"summary{columns}.txt").write_text(text, "utf-8")
