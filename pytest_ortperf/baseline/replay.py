"""A setup as the baseline stores it, and how much of a stored one may be run again."""

import re
from collections.abc import Mapping
from typing import Any

from ..settings import runtime
from ..settings.setup import Setup
from .schema import SetupRecord

_FOLDERS = re.compile(r"""(?<![\w.])(?:[A-Za-z]:)?[\\/]+(?:[^\\/"]+[\\/]+)*""")
_PLAIN = re.compile(r"[\w+\-,; ]{0,200}|[0-9.]{1,20}|([cg]pu:[0-9]{1,2};?){1,16}")
_TOUCHES_FILES = re.compile(
    r"path|file|dir|folder|root|lib|backend|cache|dump|save|context|prefix|config|profil|debug|^log|\.log_|_log|stream",
    re.IGNORECASE,
)


def portable(setup: Setup) -> SetupRecord:
    """Without the folders of absolute paths."""
    providers = {name: without_folders(given) for name, given in setup.providers.items()}
    options, run_options = without_folders(setup.options), without_folders(setup.run_options)
    rest = setup.io_binding, setup.static_shapes, run_options, setup.web_bundle
    return SetupRecord(providers, setup.threads, options, *rest)


def replay(recorded: SetupRecord, today: Setup) -> Setup:
    """The recorded setup, as far as it may be run.

    A baseline is untrusted. Providers, and any value that might name a file or a library, come from today's
    settings alone.
    """

    def merged(stored: Mapping[str, Any], current: Mapping[str, Any], check: Any) -> dict[str, Any]:
        result = {key: current[key] for key in ("library", runtime.LIBRARIES) if key in current}
        for key, value in stored.items():
            unchanged = key in current and without_folders(current[key]) == value
            try:
                if not unchanged and (_TOUCHES_FILES.search(key) or not _is_plain(value)):
                    raise ValueError(key)
                result[key] = current[key] if unchanged else check(key, value)
            except ValueError:
                result |= {key: current[key]} if key in current else {}
        return result

    providers = {
        name: merged(recorded.providers[name], given, lambda key, value: value) if name in recorded.providers else given
        for name, given in today.providers.items()
    }
    options = merged(recorded.options, today.options, runtime.option)
    run_options = merged(recorded.run_options, today.run_options, lambda key, value: value)
    rest = recorded.io_binding, recorded.static_shapes, run_options, recorded.web_bundle
    return Setup(providers, recorded.threads, options, *rest)


def differences(before: SetupRecord, after: SetupRecord) -> dict[str, str]:
    """A few words for each key that differs."""
    old, new = _flat(before), _flat(after)
    keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return {key: f"{key} {old.get(key, 'default')} to {new.get(key, 'default')}" for key in keys}


def _flat(setup: SetupRecord) -> dict[str, Any]:
    flat = {
        f"{runtime.short_name(name)}.{key}": v for name, given in setup.providers.items() for key, v in given.items()
    }
    flat["providers"] = "+".join(sorted(map(runtime.short_name, setup.providers)))
    return (
        flat
        | setup.run_options
        | {name: getattr(setup, name) for name in ("threads", "io_binding", "static_shapes")}
        | ({"web_bundle": setup.web_bundle} if setup.web_bundle else {})
        | setup.options
    )


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, list) else bool(_PLAIN.fullmatch(str(value)))


def without_folders(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_folders(item) for item in value]
    return _FOLDERS.sub(".../", value) if isinstance(value, str) else value
