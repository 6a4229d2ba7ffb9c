"""Notes are data, and every one that the package can make has its words."""

import ast
import inspect
import re
from pathlib import Path
from typing import get_args

import pytest_ortperf
from pytest_ortperf.errors import OrtPerfError
from pytest_ortperf.judge.plan import Change
from pytest_ortperf.notes import Note, NoteKind, Notes
from pytest_ortperf.report.text import next_step
from pytest_ortperf.report.wording import WORDINGS, worded
from pytest_ortperf.results import Result


def notes_made_by_the_package():
    """The kinds that each call of Note can make, and the names of its facts."""
    for path in Path(pytest_ortperf.__file__).parent.rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_text())):
            if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "Note":
                for kind in kinds_in(call.args[0]):
                    yield kind, {keyword.arg for keyword in call.keywords}


def kinds_in(expression):
    if isinstance(expression, ast.IfExp):
        return kinds_in(expression.body) + kinds_in(expression.orelse)
    return [expression.value]


def test_each_kind_of_note_is_made_somewhere_and_has_its_words():
    assert {kind for kind, _ in notes_made_by_the_package()} == set(WORDINGS) == set(get_args(NoteKind))


def test_each_note_has_the_facts_that_its_words_need():
    for kind, facts in notes_made_by_the_package():
        wording = WORDINGS[kind]
        if callable(wording):
            signature = inspect.signature(wording)
            signature.bind(**dict.fromkeys(facts | (signature.parameters.keys() & {"check"})))
        else:
            assert set(re.findall(r"{(\w+)", "".join(wording))) <= facts | {"check"}, kind


def result_with(**notes):
    return worded(Result(id="t", name="m", verdict="inconclusive", accept="update", unworded=Notes(**notes)))


def test_fetching_is_offered_for_what_it_mends_and_not_for_a_name_that_mentions_it():
    def unchecked(name, why):
        return result_with(unchecked=[Note("uncovered", changes=[Change("content", name)], why=why)])

    obstacle = OrtPerfError(
        Note("lacks_dependencies", than="then", error="x", missing=["six"], why=Note("not_fetched"))
    )
    assert "add --ortperf-fetch" in next_step(unchecked("app.py", Note("no_old_code", reasons=[obstacle])))[0]
    assert "--ortperf-fetch" not in next_step(unchecked("--ortperf-fetch", Note("no_stored_figures")))[0]


def test_a_fault_in_the_words_of_an_explanation_is_a_note():
    result = result_with(explanation=[Note("top_tensors", peak=None, most=4)])
    assert (result.verdict, result.explanation) == ("inconclusive", [])
    assert result.notes[0].startswith("could not be profiled: AttributeError")
