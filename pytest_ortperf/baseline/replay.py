"""A setup as the baseline stores it, and how much of a stored one may be run again."""

import contextlib
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from ..settings import runtime
from ..settings.setup import Setup
from .schema import SetupRecord

# This matches the folders of an absolute path, on any system.
_FOLDERS = re.compile(r"""(?<![\w.])(?:[A-Za-z]:)?[\\/]+(?:[^\\/"]+[\\/]+)*""")
# These values cannot be a path: words without dots or slashes, a number, or a list of devices such as "cpu:0".
_HARMLESS_VALUE = re.compile(r"[\w+\-,; ]{0,200}|[0-9.]{1,20}|([cg]pu:[0-9]{1,2};?){1,16}")
# An option with such a name may read or write a file, whatever its value looks like.
_KEY_THAT_TOUCHES_FILES = re.compile(
    r"path|file|dir|folder|root|lib|backend|cache|dump|save|context|prefix|config|profil|debug|^log|\.log_|_log|stream",
    re.IGNORECASE,
)


def portable(setup: Setup) -> SetupRecord:
    """Return the setup as it is stored, which is without the folders of absolute paths."""
    return SetupRecord(**without_folders(asdict(setup)))


def replay(recorded: SetupRecord, today: Setup) -> Setup:
    """Return the recorded setup, as far as it may be run.

    A baseline is untrusted. Providers, and any value that might name a file or a library, come from today's
    settings alone.
    """
    providers = dict(today.providers)
    for name, options in today.providers.items():
        if name in recorded.providers:
            providers[name] = _replayed_options(recorded.providers[name], options)
    return Setup(
        providers=providers,
        threads=recorded.threads,
        options=_replayed_options(recorded.options, today.options, parse=runtime.option),
        io_binding=recorded.io_binding,
        static_shapes=recorded.static_shapes,
        run_options=_replayed_options(recorded.run_options, today.run_options),
        web_bundle=recorded.web_bundle,
    )


def _replayed_options(
    recorded: Mapping[str, Any], today: Mapping[str, Any], parse: Callable[[str, Any], Any] = lambda key, value: value
) -> dict[str, Any]:
    """A recorded value is used if it is harmless and `parse` accepts it. Otherwise today's is, if there is one."""
    options = {key: today[key] for key in ("library", runtime.LIBRARIES) if key in today}
    for key, value in recorded.items():
        if key in today:
            options[key] = today[key]
            if without_folders(today[key]) == value:
                continue
        if _is_harmless(value) and not _KEY_THAT_TOUCHES_FILES.search(key):
            with contextlib.suppress(ValueError):
                options[key] = parse(key, value)
    return options


def _is_harmless(value: Any) -> bool:
    if isinstance(value, list):
        return all(_is_harmless(item) for item in value)
    return bool(_HARMLESS_VALUE.fullmatch(str(value)))


def differences(before: SetupRecord, after: SetupRecord) -> dict[str, str]:
    """Return a few words for each key that differs, such as "threads 1 to 4"."""
    old = _as_one_table(before)
    new = _as_one_table(after)
    keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return {key: f"{key} {old.get(key, 'default')} to {new.get(key, 'default')}" for key in keys}


def _as_one_table(setup: SetupRecord) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for provider, options in setup.providers.items():
        for key, value in options.items():
            table[f"{runtime.short_name(provider)}.{key}"] = value
    table["providers"] = "+".join(sorted(runtime.short_name(provider) for provider in setup.providers))
    table.update(setup.run_options)
    table.update(threads=setup.threads, io_binding=setup.io_binding, static_shapes=setup.static_shapes)
    if setup.web_bundle:
        table["web_bundle"] = setup.web_bundle
    table.update(setup.options)
    return table


def without_folders(value: Any) -> Any:
    """Put ".../" in place of the folders of each absolute path, in text and in lists and dicts of text."""
    if isinstance(value, dict):
        return {key: without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_folders(item) for item in value]
    if isinstance(value, str):
        return _FOLDERS.sub(".../", value)
    return value
