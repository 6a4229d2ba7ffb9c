"""Parsers for setting values, as Python objects or as typed on a command line. Each raises ValueError."""

import importlib
import math
import numbers
import operator
import os
import re
import reprlib
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..errors import OrtPerfError, unknown_name

_UNBOUNDED = 2**62
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def checked(name: str, value: Any, parse: Callable[[Any], Any]) -> Any:
    """Parse a value unless it is None. A bad one is refused in a message for the user, under its name."""
    try:
        return None if value is None else parse(value)
    except ValueError as error:
        raise OrtPerfError(f"{name}={reprlib.repr(value)} is not valid: {error}") from None


def flag(value: Any) -> bool:
    parsed = _FLAGS.get(str(value).strip().lower())
    if parsed is None:
        raise ValueError("expected True or False")
    return parsed


def non_negative(value: Any) -> float:
    try:
        parsed = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("expected a number, without a unit") from None
    if not 0 <= parsed < math.inf:
        raise ValueError("expected a finite number, 0 or more")
    return parsed


def positive(value: Any) -> float:
    parsed = non_negative(value)
    if parsed == 0:
        raise ValueError("expected a number above 0")
    return parsed


def whole(least: int, most: int = _UNBOUNDED) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if isinstance(value, str) and re.fullmatch(r"\s*[+-]?[0-9]+\s*", value):
            value = int(value)
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
            end = "up" if most == _UNBOUNDED else f"to {most}"
            raise ValueError(f"expected a whole number from {least} {end}")
        return int(value)

    return parse


def share(value: Any) -> float:
    text = str(value).strip().strip("\"'")
    if match := re.fullmatch(r"\+?([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)\s*%", text):
        return float(match[1]) / 100
    try:
        bare = non_negative(text)
    except ValueError:
        raise ValueError('expected a percentage such as "5%"') from None
    if bare == 0:
        return 0.0
    raise ValueError(f'a bare number is ambiguous; write "{bare:g}%" or "{bare * 100:g}%"')


def choice(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        text = str(value).strip().lower()
        if text not in choices:
            raise ValueError(unknown_name("value", value, choices))
        return text

    return parse


def twin(value: Any) -> bool | str:
    if str(value).strip().lower() == "exact":
        return "exact"
    try:
        return flag(value)
    except ValueError:
        raise ValueError('expected True, False or "exact"') from None


def web_bundle(value: Any) -> str:
    """As a page imports it, or only the end of that."""
    name = str(value).strip().lower().removeprefix("onnxruntime-web").strip("/") or "default"
    name = choice("default", "wasm", "webgpu", "all", "jspi")(name)
    return "onnxruntime-web" + ("" if name == "default" else f"/{name}")


def path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("expected a path")
    return str(os.fspath(value))


def paths(value: Any) -> tuple[str, ...]:
    return tuple(map(path, value)) if isinstance(value, list | tuple) else (path(value),)


def command(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError('expected a command for the shell, such as "make"')
    return value


def words(value: Any) -> tuple[str, ...]:
    found = shlex.split(value) if isinstance(value, str) else value
    if not isinstance(found, list | tuple) or not all(isinstance(word, str) for word in found):
        raise ValueError('expected text, or a list such as ["--enable-unsafe-webgpu"]')
    return tuple(found)


def names(value: Any) -> tuple[str, ...]:
    """Patterns of distributions' names, which are compared without case and with - for _ and the dot."""
    found = value
    if isinstance(value, str):  # An ini file may hold words, or a list as Python writes it.
        without_brackets = re.sub(r"^\s*\[(.*)\]\s*$", r"\1", value, flags=re.DOTALL)
        found = re.findall(r"[^\s,\"']+", without_brackets)
    if not isinstance(found, list | tuple | set) or not all(isinstance(name, str) for name in found):
        raise ValueError('expected a list of names, such as ["acme-*"]')
    return tuple(sorted(re.sub(r"[-_.]+", "-", name).lower() for name in found))


def by_name(parse: Callable[[Any], Any], example: str) -> Callable[[Any], dict[str, Any]]:
    def parse_all(value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
            raise ValueError(f"expected a dict such as {example}")
        return {key: parse(item) for key, item in value.items()}

    return parse_all


def size_or_sizes(value: Any) -> int | tuple[int, ...]:
    if isinstance(value, str) and "," in value:
        value = value.strip("[]() ").split(",")
    if not isinstance(value, list | tuple | range):
        return whole(0)(value)
    if not value:
        raise ValueError("expected a size, or a list of one or more")
    return tuple(map(whole(0), value))


def text(value: Any) -> str:
    if not isinstance(value, str | int | float | os.PathLike):
        raise ValueError("expected text or a number")
    return str(int(value) if isinstance(value, bool) else value)


def shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, str) or not isinstance(value, Sequence):
        raise ValueError("expected a tuple of sizes for each input, such as (1, 128)")
    return tuple(map(whole(0), value))


def feeds(value: Any) -> tuple[Mapping[str, Any] | str, ...]:
    listed = value if isinstance(value, list | tuple) else [value]
    if not listed or not all(isinstance(item, Mapping | str | os.PathLike) for item in listed):
        raise ValueError("expected a dict of values by input name, an .npz path, or a list of them")
    return tuple(item if isinstance(item, Mapping) else path(item) for item in listed)


def fraction(value: Any) -> float:
    parsed = share(value) if str(value).strip().endswith("%") else non_negative(value)
    if parsed > 1:
        raise ValueError("expected a number from 0 to 1, such as 0.99")
    return parsed


def closeness(value: Any) -> dict[str, float] | None:
    """None turns validation off; a tolerance that is left out follows the output's type."""
    if isinstance(value, str) and "=" in value:
        items = re.sub(r"\s*=\s*", "=", value).replace(",", " ").split()
        value = {key: number for key, _, number in (item.partition("=") for item in items)}
    if not isinstance(value, Mapping):
        return {} if flag(value) else None
    for key in value:
        if key not in ("rtol", "atol"):
            raise ValueError(unknown_name("key", key, ("rtol", "atol")))
    return {key: non_negative(item) for key, item in value.items()}


def function(value: Any) -> Callable[..., Any]:
    """A function, or its name as module:function. The module may lie in the current folder."""
    if callable(value):
        return value  # type: ignore[no-any-return]
    if not isinstance(value, str) or not re.fullmatch(r"[^:]+:[\w.]+", value):
        raise ValueError("expected a function, or its name as module:function")
    module_name, name = value.split(":")
    module_name = module_name.removesuffix(".py").replace("/", ".").replace(os.sep, ".")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # It stays, since the function may import its neighbours when it is called.
    try:
        found = operator.attrgetter(name)(importlib.import_module(module_name))
    except Exception as error:  # The user's module may raise anything.
        raise ValueError(f"{type(error).__name__}: {error}") from None
    if not callable(found):
        raise ValueError(f"{name} is not a function")
    return found  # type: ignore[no-any-return]
