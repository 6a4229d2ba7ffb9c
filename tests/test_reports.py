import csv
import html.parser
import json
import re
import shutil

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_ortperf.report import terminal, writing
from pytest_ortperf.report.markdown import markdown_report
from pytest_ortperf.report.page import html_report
from pytest_ortperf.report.spreadsheets import results_csv
from pytest_ortperf.results import Check, InputInfo, OperatorChange, PhaseMemory, Result, Scaling

NASTY = "=1+1|<img src=x onerror=alert(1)>`[a](http://b)\x1b[31m\n@someone ```"
SLOW = Result(
    id="tests/test_models.py::test_encoder[a-rather-long-parameter-name]",
    name="encoder",
    verdict="regressed",
    reference="twin",
    **dict.fromkeys(["load_ms", "compile_ms", "first_run_ms", "p50_ms", "p95_ms", "ram_mb"], 1234.5),
    checks=[Check("infer", "regressed", "is 12.3% slower", 1.123, 1.11, 1.136, 5.0, 4.5, 0.05)],
    memory={"load": PhaseMemory(10, 9), "compile": PhaseMemory(30, 20), "infer": PhaseMemory(25, 25)},
    latencies={"before": [4.4, 4.5, 4.6], "after": [4.9, 5.0, 5.2]},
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


@pytest.mark.parametrize("width", [80, 120])
def test_the_summary_fits_and_cuts_nothing(width):
    lines = terminal.summary([SLOW, GROWING], width, colour=False, verbose=True)
    text = "\n".join(lines)
    assert max(map(len, lines)) <= width
    assert "test_encoder[a-rather-long-parameter-name]" in text and "+12.3% twin" in text
    assert re.search(r"\+10 +\+20 +\+0 +30 +25", text) and "skipped" in text


def test_an_unknown_figure_is_never_zero():
    assert terminal.summary(RESULTS[3:], 120, False, False)[1].split()[-7:] == [*"??????", "-"]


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
    table = [line for line in markdown_report(results).splitlines() if line.startswith("| ")][-3:]
    assert {line.count("|") for line in table} == {10} and not re.search(r"[<@]|://|(?<!\\)[`\[]", table[-1])


def test_markdown_puts_failures_first_and_csv_keeps_errors():
    text = markdown_report(RESULTS)
    assert text.startswith("## ortperf: 1 error, 2 regressed, 1 pass")
    assert text.index("test_broken") < text.index("test_encoder") < text.index("test_growth") and "````text" in text
    assert "t.py::TestA::test_b" in markdown_report([msgspec.structs.replace(SLOW, id="t.py::TestA::test_b")] * 2)
    last = list(csv.DictReader(results_csv(RESULTS).splitlines()))[-1]
    assert (last["verdict"], last["p50_ms"], last["message"]) == ("error", "", "gone: not found")


def test_a_json_report_reads_back(tmp_path):
    writing.write_report(tmp_path / "r.JSON", RESULTS)
    assert writing.read_report(tmp_path / "r.JSON") == RESULTS
    assert json.loads((tmp_path / "r.JSON").read_text())["results"][1]["metrics"]["p50_ms"] == 1234.5


@pytest.mark.browser
@pytest.mark.parametrize(("scheme", "background"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(20, 23, 28)")])
def test_the_page_in_a_browser(tmp_path, scheme, background):
    from playwright.sync_api import sync_playwright

    writing.write_report(tmp_path / "r.html", RESULTS)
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
