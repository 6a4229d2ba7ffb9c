"""Writing reports and profiles, and reading a JSON report back."""

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from .. import json_file
from ..errors import OrtPerfError
from ..files import require_writable, write_atomically
from ..results import Result, from_json, to_json
from . import spreadsheets
from .markdown import markdown_report
from .page import html_report

FORMAT = 1
_MOST_BYTES = 256 * 2**20


def json_report(results: Sequence[Result], not_gated: Mapping[str, str] = {}) -> str:
    listed = [to_json(result) for result in results]
    report = {"format": FORMAT, "results": listed, "not_gated": not_gated}
    if tuned := [{"id": each["id"], "name": each["name"], **each["tuning"]} for each in listed if each["tuning"]]:
        report["tuning"] = tuned
    return json.dumps(report, indent=1) + "\n"


_WRITERS: dict[str, Callable[[Sequence[Result], Mapping[str, str]], str]] = {
    ".json": json_report,
    ".csv": lambda results, not_gated: spreadsheets.results_csv(results),
    ".md": markdown_report,
    ".html": html_report,
}


def check_targets(reports: Sequence[Path], profiles: Path | None) -> None:
    for path in reports:
        if path.suffix.lower() not in _WRITERS:
            raise OrtPerfError(f"the report {path} must end in one of {', '.join(_WRITERS)}, which picks its format.")
        require_writable(path, "report")
    if profiles:
        require_writable(profiles, "profile folder", folder=True)


def write_results(path: Path, results: Sequence[Result], not_gated: Mapping[str, str] = {}) -> None:
    write_report(path, _WRITERS, results, not_gated)


def write_report(path: Path, writers: Mapping[str, Callable[..., str]], *content: Any) -> None:
    write(path, writers[path.suffix.lower()](*content).encode(errors="backslashreplace"))


def write_profile(folder: Path, result: Result, trace: bytes) -> None:
    assert result.profile
    whole = f"{result.id}::{result.name}"
    # Safe on every file system; the digest keeps apart names that differ only in what was replaced.
    readable = re.sub(r"[^A-Za-z0-9_-]+", "-", whole.partition("::")[2])[:80].strip("-")
    stem = f"{readable}-{hashlib.sha256(whole.encode(errors='backslashreplace')).hexdigest()[:8]}"
    write(folder / f"{stem}.operators.csv", spreadsheets.operators_csv(result.profile.operators).encode())
    tensors = result.profile.peak.tensors if result.profile.peak else []
    write(folder / f"{stem}.memory.csv", spreadsheets.tensors_csv(tensors).encode())
    write(folder / f"{stem}.trace.json", zlib.decompress(trace))


def write(path: Path, data: bytes) -> None:
    try:
        write_atomically(path, data)
    except OSError as error:
        raise OrtPerfError(f"cannot write {path}: {error.strerror}.") from None


def read_report(path: Path) -> tuple[list[Result], dict[str, str]]:
    """Its results, and why some tests were not gated."""
    top = json_file.loads(json_file.read_bytes(path, _MOST_BYTES), str(path))
    if not isinstance(top, dict) or not isinstance(top.get("results"), list):
        raise OrtPerfError(f"{path} is not a results file. Write one with --ortperf-report=results.json.")
    if top.get("format") != FORMAT:
        raise OrtPerfError(f"{path} has format {top.get('format')!r}, and this version reads {FORMAT}.")
    try:
        return from_json(top["results"]), msgspec.convert(top.get("not_gated", {}), dict[str, str])
    except msgspec.ValidationError as error:
        raise OrtPerfError(f"{path}: {error}") from None
