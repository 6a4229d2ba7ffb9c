"""The list of what a side's processes have used."""

import os

from hypothesis import given
from hypothesis import strategies as st

from pytest_ortperf.worker.code.journal import Journal


@given(st.lists(st.lists(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])), max_size=3)))
def test_the_journal_gives_back_what_a_child_noted(tmp_path_factory, records):
    folder = str(tmp_path_factory.mktemp("journal"))
    records = [("kind", *(f"/{field}" for field in fields)) for fields in records]
    child = Journal(folder, reader=0)
    for record in records:
        child.note(*record)
    assert Journal(folder, reader=os.getpid()).read() == list(dict.fromkeys(records))


def test_a_large_data_set_does_not_crowd_a_dependency_a_session_or_a_model_out_of_the_journal(tmp_path):
    journal = Journal(str(tmp_path), reader=os.getpid())
    for number in range(60_000):
        journal.note("read", f"/images/{number}.png")
    later = [("code", "/site-packages/acme/__init__.py"), ("session", "/models/net.onnx", "1"), ("read", "/a.ort")]
    for record in later:
        journal.note(*record)
    assert journal.read()[-3:] == later and len(journal.read()) < 60_000
