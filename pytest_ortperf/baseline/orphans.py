"""Finding the entry that a test had under another name."""

from collections.abc import Callable, Iterable

from .schema import Entry, MeasuredEntry, ModelEntry, PipelineEntry


def former_entries(
    today: MeasuredEntry, entries: Iterable[Entry], is_gone: Callable[[str], bool]
) -> list[MeasuredEntry]:
    """The best matches among the entries of tests that no longer exist. More than one is ambiguous."""
    found = [old for old in entries if isinstance(old, MeasuredEntry) and _alike(old, today) and is_gone(old.test)]
    clues: list[Callable[[MeasuredEntry], object]] = [
        lambda entry: entry.fingerprint,
        lambda entry: entry.work()[0],  # its content
        lambda entry: entry.work()[1:3],
        lambda entry: entry.test.partition("::")[2],  # a moved file
        lambda entry: entry.test.partition("[")[2],  # a renamed function
        lambda entry: entry.test.partition("[")[0],  # another parameter id
    ]
    for clue in clues:
        found = [old for old in found if clue(old) == clue(today)] or found
    return found


def _alike(old: MeasuredEntry, today: MeasuredEntry) -> bool:
    if (old.provider, old.calling) != (today.provider, today.calling):
        return False
    if isinstance(old, ModelEntry) and isinstance(today, ModelEntry):
        same_list = old.input_sets is None or old.input_shapes == today.input_shapes
        return (
            same_list
            and old.inputs == today.inputs
            and (old.name == today.name or old.model.sha256 == today.model.sha256)
        )
    if isinstance(old, PipelineEntry) and isinstance(today, PipelineEntry):
        return old.name == today.name or (bool(old.files) and old.files.keys() == today.files.keys())
    return False
