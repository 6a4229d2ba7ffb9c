"""Reading JSON that people have saved, merged or tampered with: any usual encoding, and no silent guesses."""

import json
import re
from pathlib import Path
from typing import Any

from .errors import OrtPerfError

MOST_DEPTH = 16
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"?(\s*:)?|[\[\]{}]|-?Infinity|NaN')


def read_bytes(path: Path, most: int) -> bytes:
    try:
        if not path.is_file():
            raise OrtPerfError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
        if path.stat().st_size > most:
            raise OrtPerfError(f"{path}: larger than the limit of {most // 2**20} MB")
        return path.read_bytes()
    except OSError as error:
        raise OrtPerfError(f"{path}: {error.strerror}") from None


def loads(data: bytes, label: str) -> Any:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise OrtPerfError(f"{label}: byte {error.start} is not UTF-8 or UTF-16 text") from None

    def refuse(offset: int, cause: str) -> OrtPerfError:
        return OrtPerfError(f"{label}, line {text.count(chr(10), 0, offset) + 1}: {cause}")

    if not text.strip():
        raise OrtPerfError(f"{label}: the file is empty")
    if marker := re.search(r"^(<{7}|={7}|>{7})", text, re.MULTILINE):
        raise refuse(marker.start(), "merge conflict markers")
    # One pass for what json.loads would accept in silence, or choke on without saying where.
    keys: list[set[str]] = []
    for token in _TOKEN.finditer(text):
        first = token[0][0]
        if first in "[{":
            keys.append(set())
            if len(keys) > MOST_DEPTH:
                raise refuse(token.start(), f"nested deeper than the limit of {MOST_DEPTH}")
        elif first in "]}":
            del keys[-1:]
        elif first != '"':
            raise refuse(token.start(), f"{token[0]} is not a figure")
        elif token[1] and keys:
            key = _unescaped(token[0].removesuffix(token[1]))
            if key in keys[-1]:
                raise refuse(token.start(), f"duplicate key {key[:80]!r}")
            keys[-1].add(key)
    try:
        value = json.loads(text)
        if "\\ud" in text.lower():
            json.dumps(value, ensure_ascii=False).encode()  # half a surrogate pair cannot be written back
        return value
    except json.JSONDecodeError as error:
        cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        raise refuse(error.pos, "the file is cut short" if cut else f"not JSON ({error.msg})") from None
    except ValueError:
        raise OrtPerfError(f"{label}: holds a number that is too long, or text that is not Unicode") from None


def _unescaped(quoted: str) -> str:
    try:
        return str(json.loads(quoted)) if "\\" in quoted else quoted[1:-1]
    except ValueError:
        return quoted
