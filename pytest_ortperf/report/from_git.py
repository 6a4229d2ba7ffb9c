"""What git could bring back of an old model or of the recorded code, and why not more."""

from collections.abc import Sequence

from ..units import listed

NO_HISTORY = "there is no history in git. Commit the recorded code together with its baseline"
USED_FILES_WITHOUT_HISTORY = "there is no history in git, so only the files that its run was seen to use were compared"
OTHER_FILES = "a file that its run did not use"
COMMIT_NOT_FETCHED = "this shallow clone lacks the recorded commit. Fetch the history (fetch-depth: 0)"


def model_not_kept(file: str) -> str:
    return f"{file} is not kept in git. Commit it, or record a baseline"


def former_model_guessed(commit: str, path: str, former: str) -> str:
    return f"{commit[:7]} has no {path}, so {former} was taken for it. To choose another, pass against="


def former_model_unknown(commit: str, path: str, old_models: Sequence[str]) -> str:
    return (
        f"{commit[:7]} has no {path}, and its test may have used {listed(old_models, 3)}. "
        "Name the old model with against=, or record a baseline"
    )


def not_recorded_by_an_earlier_release(names: Sequence[str]) -> str:
    return f"an earlier release recorded it without {listed(names)}, where a change is seen only after an update"


def unused_files_lost(files: Sequence[str]) -> str:
    return f"no commit holds {listed(files)} as recorded, which its run did not use"


def earlier_commit_instead(lost: Sequence[str], commit: str) -> str:
    return (
        f"no commit holds {listed(lost)} as recorded, so it is compared with {commit[:7]} "
        "and what updates have accepted since"
    )


def files_not_fetched(files: Sequence[str]) -> str:
    return f"this shallow clone lacks {listed(files)} as recorded. Fetch the history (fetch-depth: 0)"


def files_lost(files: Sequence[str]) -> str:
    return f"no commit holds {listed(files)} as recorded. Go back to that version"
