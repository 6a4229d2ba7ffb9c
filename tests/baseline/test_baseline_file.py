"""Reading, merging and writing the file."""

import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import models
import msgspec
import onnx
import pytest
from filelock import FileLock, Timeout
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_ortperf.baseline import conflicts
from pytest_ortperf.baseline import replay as setups
from pytest_ortperf.baseline.file import MOST_TWIN_BYTES, dump, parse, read_baseline, twin_name
from pytest_ortperf.baseline.merge import merge, store
from pytest_ortperf.baseline.schema import ModelEntry, RuntimeRecord, Update
from pytest_ortperf.errors import OrtPerfError
from pytest_ortperf.settings.setup import Setup

FORMAT_1 = Path(__file__).parents[1] / "format1"
TEXT = (FORMAT_1 / "ortperf-baseline.json").read_text()
ENTRIES = parse(TEXT.encode(), "format 1")
ENTRY = next(entry for entry in ENTRIES.values() if isinstance(entry, ModelEntry))
CPU = {"CPUExecutionProvider": {}}


def entry(**changes):
    return msgspec.structs.replace(ENTRY, **changes)


def test_format_1_still_opens_whole_and_its_twin_still_judges(project):
    assert json.loads(dump(ENTRIES.values()))["entries"] == json.loads(TEXT)["entries"]
    shutil.copytree(FORMAT_1, project.path, dirs_exist_ok=True)
    project.move_to_another_machine()
    project.save(models.dense(12))
    project.tests()
    result = project.gate().result
    assert (result["verdict"], result["reference"]) == ("regressed", "twin")


def test_an_unchanged_model_passes_against_format_1_and_an_update_replaces_only_its_twin(world):
    shutil.copytree(FORMAT_1 / "ortperf-baseline.twins", world.folder / "baseline.twins")
    world.baseline.write_text(TEXT)
    world.runtime, named = ENTRY.runtime.version, {"test": ENTRY.test}
    onnx.save(models.dense(), world.folder / "model.onnx")
    result = world.gate(request=named)
    assert (result.verdict, result.unchecked) == ("pass", [])
    (note,) = result.notes
    assert "may hold learned values" in note
    world.update(request=named)
    entry = read_baseline(world.baseline).entries[ENTRY.key]
    assert (entry.twin_kind, entry.fingerprint) == ("coarse", ENTRY.fingerprint)


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.encode("utf-16-be"),
        json.dumps(json.loads(TEXT), sort_keys=True, indent="\t").encode(),
        json.dumps({"entries": json.loads(TEXT)["entries"][::-1], "format": 1}).encode(),
    ],
    ids=["bom", "crlf", "powershell", "big-endian", "reindented", "reordered"],
)
def test_a_baseline_reads_the_same_however_it_was_saved(saved):
    assert parse(saved, "b.json") == ENTRIES
    assert parse(saved, "b.json")[ENTRY.key].fingerprint == ENTRY.fingerprint


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "b.json: the file is empty"),
        (TEXT[:300], "cut short"),
        (TEXT.replace('"threads": 1', '"threads": "1"'), "got `str` - at `$.setup.threads`"),
        (re.sub(r'"p50_ms": [\d.]+', '"p50_ms": NaN', TEXT), "NaN is not a figure"),
        (re.sub(r'"p50_ms": [\d.]+', '"p50_ms": 1e999', TEXT), "entry 1 ('test_it.py::test_model')"),
        (TEXT.replace('"format": 1,', '"format": 1, "form\\u0061t": 1,'), "duplicate key 'format'"),
        (TEXT.replace('"format": 1', '"format": 99'), "Upgrade pytest-ortperf"),
        (TEXT.replace(ENTRY.twin, "../../secret.twin"), "at `$.twin`"),
        (TEXT.replace('"twin"', '"python"'), "unknown field `python`"),
        (dump([ENTRY, ENTRY]).decode(), "a second entry"),
        ("[" * 100_000, "nested deeper than the limit"),
        ("[]", "at the top"),
        ("[" + "[]," * 2_000_000, "over 3,000,000 values"),
    ],
    ids=lambda value: value[:12],
)
def test_a_damaged_baseline_is_refused_with_its_place(text, cause):
    with pytest.raises(OrtPerfError, match=re.escape(cause)):
        parse(text.encode(), "b.json")


@settings(max_examples=400)
@given(
    st.integers(0, len(TEXT)),
    st.integers(0, 12),
    st.binary(max_size=4) | st.sampled_from([b"null", b"-1", b"[]", b"{}", b"\\ud800"]),
)
def test_a_fuzzed_baseline_is_refused_or_survives_a_round_trip(at, cut, insert):
    try:
        entries = parse(TEXT.encode()[:at] + insert + TEXT.encode()[at + cut :], "b.json")
    except OrtPerfError as error:
        assert str(error).startswith("b.json")
    else:
        assert parse(dump(entries.values()), "b.json") == entries


figures = next(iter(ENTRY.machines.values()))
entries = st.builds(
    lambda test, provider, machine: entry(test=test, provider=provider, machines={machine: figures}),
    *(st.sampled_from(choices) for choices in (["a", "b", 'é"\n'], ["cpu", "cuda"], ["m1", "m2"])),
)


@given(st.lists(entries), st.lists(entries))
def test_merging_loses_nothing_and_is_idempotent(first, second):
    merged, _ = merge(merge({}, first)[0], second)
    for item in first + second:
        assert item.machines.keys() <= merged[item.key].machines.keys()
    assert merge(merged, second) == (merged, [])
    assert parse(dump(merged.values()), "b.json") == merged


def test_figures_of_a_superseded_model_or_runtime_do_not_gate():
    (machine,) = ENTRY.machines
    newer = RuntimeRecord("onnxruntime", "9.0.0")
    assert ENTRY.figures_for(machine, str(newer)) == figures
    assert entry(inputs={}).figures_for(machine, str(ENTRY.runtime)) is None
    assert entry(runtime=newer).figures_for(machine, str(newer)) is None


def test_updates_at_once_lose_nothing(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda at: store(tmp_path / "b.json", [Update(entry(test=str(at)))]), range(24)))
    assert len(read_baseline(tmp_path / "b.json").entries) == 24
    assert [path.name for path in tmp_path.iterdir()] == ["b.json"]


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot remove a file that is open")
def test_an_update_that_ends_leaves_the_lock_of_the_next_one_alone(tmp_path, monkeypatch):
    next_update = FileLock(tmp_path / ".b.json.lock")
    unlink = Path.unlink

    def let_the_next_one_in(path, missing_ok=False):
        unlink(path, missing_ok)
        if path.name == ".b.json.lock" and not next_update.is_locked:
            next_update.acquire(blocking=False)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", let_the_next_one_in)
        store(tmp_path / "b.json", [Update(entry())])
    with pytest.raises(Timeout):
        FileLock(next_update.lock_file).acquire(blocking=False)
    next_update.release()


@pytest.mark.parametrize("writes_before_the_fault", [0, 1])
def test_a_full_disk_leaves_the_old_file_and_its_twins_whole(tmp_path, monkeypatch, writes_before_the_fault):
    def snapshot():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def fsync(descriptor, calls=iter(range(9))):  # noqa: B008
        if next(calls) >= writes_before_the_fault:
            raise OSError(28, "No space left on device")

    store(tmp_path / "b.json", [Update(entry(twin=twin_name(b"old")), {twin_name(b"old"): b"old"})])
    before = snapshot()
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OrtPerfError, match="No space left"):
        store(tmp_path / "b.json", [Update(entry(twin=twin_name(b"new")), {twin_name(b"new"): b"new"})])
    assert snapshot() == before


@pytest.mark.skipif(os.name != "posix", reason="needs links")
def test_a_twin_that_is_a_link_is_not_followed(tmp_path):
    (tmp_path / "outside").write_bytes(b"twin")
    (tmp_path / "b.twins").mkdir()
    (tmp_path / "b.twins" / twin_name(b"twin")).symlink_to(tmp_path / "outside")
    with pytest.raises(OrtPerfError, match="is a link"):
        read_baseline(tmp_path / "b.json").twin(twin_name(b"twin"))


def test_a_recorded_setup_cannot_load_or_write_anything():
    options = {"custom_op_libraries": ["evil"], "optimized_model_filepath": "out", "session.x": "../y", "made_up": 1}
    providers = {"CPUExecutionProvider": {"library": "evil", "backend_path": "evil"}, "Evil": {"library": "evil"}}
    setup = setups.replay(Setup(providers, 2, options | {"enable_mem_pattern": False}), Setup(CPU, 1))
    assert setup == Setup(CPU, 2, {"enable_mem_pattern": False})


def test_the_user_s_own_libraries_are_stored_without_folders_and_replayed():
    today = Setup(CPU, 1, {"custom_op_libraries": ["/home/me/my ops/lib.so", "C:\\Users\\me\\ops.dll"]})
    assert setups.portable(today).options == {"custom_op_libraries": [".../lib.so", ".../ops.dll"]}
    assert setups.replay(setups.portable(today), today) == today


def test_a_twin_over_the_limit_is_called_too_large(tmp_path):
    (tmp_path / "b.twins").mkdir()
    (tmp_path / "b.twins" / twin_name(b"")).write_bytes(bytes(MOST_TWIN_BYTES + 1))
    with pytest.raises(OrtPerfError, match="larger than the limit of 16 MB"):
        read_baseline(tmp_path / "b.json").twin(twin_name(b""))


def test_conflict_markers_that_never_close_are_refused(tmp_path):
    (tmp_path / "b.json").write_text("<<<<<<< ours\n=======\n" * 20_000)
    with pytest.raises(OrtPerfError, match="conflict"):
        read_baseline(tmp_path / "b.json", mend=True)


lines = st.lists(st.sampled_from([b"a\n", b"  b,\r\n", b"== c\n"]), max_size=3).map(b"".join)


@given(st.lists(st.tuples(lines, lines, lines | st.none(), lines), max_size=3))
def test_each_side_of_a_conflict_is_recovered(hunks):
    text = b"".join(
        b"%s<<<<<<< a\n%s%s=======\n%s>>>>>>> b\n"
        % (same, ours, b"" if base is None else b"||||||| c\n" + base, theirs)
        for same, ours, base, theirs in hunks
    )
    assert conflicts._side(text, b"<") == b"".join(hunk[0] + hunk[1] for hunk in hunks)
    assert conflicts._side(text, b"=") == b"".join(hunk[0] + hunk[3] for hunk in hunks)
