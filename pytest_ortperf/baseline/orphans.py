"""Finding the entry that a test had under another name."""

from collections.abc import Callable, Iterable

from .schema import CodeEntry, Entry, MeasuredEntry, ModelEntry

# An old entry that agrees with today's in an earlier one of these clues is preferred, whatever the later ones say.
_CLUES: list[Callable[[MeasuredEntry], object]] = [
    lambda entry: entry.fingerprint,
    lambda entry: entry.work()[0],  # This is the model's digest, or the code's files.
    lambda entry: entry.work()[1:3],  # These are its inputs and setup, or its distributions and its way of calling.
    lambda entry: entry.test.partition("::")[2],  # The test's name stays when its file is moved.
    lambda entry: entry.test.partition("[")[2],  # The parameter's id stays when the function is renamed.
    lambda entry: entry.test.partition("[")[0],  # The function stays when the parameter gets another id.
]


def former_entries(
    today: MeasuredEntry, entries: Iterable[Entry], is_gone: Callable[[str], bool]
) -> list[MeasuredEntry]:
    """Return the best matches among the entries of tests that no longer exist. More than one is ambiguous."""
    candidates = [
        old for old in entries if isinstance(old, MeasuredEntry) and _may_be_the_same(old, today) and is_gone(old.test)
    ]
    for clue in _CLUES:
        agreeing = [old for old in candidates if clue(old) == clue(today)]
        if agreeing:
            candidates = agreeing
    return candidates


def _may_be_the_same(old: MeasuredEntry, today: MeasuredEntry) -> bool:
    """Both must do the same work, and have either the same name or the same files."""
    if old.provider != today.provider or old.calling != today.calling:
        return False
    same_name = old.name == today.name
    if isinstance(old, ModelEntry) and isinstance(today, ModelEntry):
        same_list = old.input_sets is None or old.input_shapes == today.input_shapes
        same_model = old.model.sha256 == today.model.sha256
        return same_list and old.inputs == today.inputs and (same_name or same_model)
    if isinstance(old, CodeEntry) and isinstance(today, CodeEntry):
        same_file = old.test.partition("::")[0] == today.test.partition("::")[0]
        return same_name or (same_file and old.form in (None, today.form))
    return False
