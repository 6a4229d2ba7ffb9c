"""The words for what is said of a user's code: of its models, its dependencies and its old side."""

from ..notes import Wordings

_CHECK = ". Check it yourself"
_FETCH_THE_HISTORY = ". Fetch the history (fetch-depth: 0)"
_PREPARE = ". Give --ortperf-reference-python the recorded environment"
_NOT_BUILT = "git does not keep it, so the old side had today's"

WORDINGS: Wordings = {
    "threads_left_alone": (
        "threads in a marker, flag or ini key leaves a pipeline alone",
        ". Pass threads= in its call",
    ),
    "no_model_ran": ("no model ran in its timed calls", ". If a cache answers them, give each call another input"),
    "work_finished": "its call returns {returned}, whose work was then done as part of the call",
    "left_behind": (
        "its sides lack {names:list}, too large to copy and ignored by git",
        ". If needed, name it with uses=",
    ),
    "both_read": "both sides read today's {names:list}, which git does not keep",
    "other_answers": "its answers differ: {agreement:agreement}",
    "other_session_options": (
        "the machine or the environment gives both sides other options than were recorded: {changes:list}"
    ),
    "other_python": "it was recorded under Python {recorded}; both sides run under {today}",
    "ignored_change": "not compared, as ignore_dependencies asks: {change.text}",
    "other_system": "recorded on another system or Python, which may be why: {change.text}",
    # The versions of its test.
    "todays_test": "its test has changed too, so these figures are of today's test on both versions of the code",
    "other_tests": (
        "its test has changed too, and the old code cannot run today's, so the two sides ran different tests"
    ),
    "new_test": "the code {than} lacks this test and cannot run it, so nothing can have got slower",
    # What git could bring back of the recorded code.
    "no_history": ("there is no history in git", ". Commit the recorded code together with its baseline"),
    "only_used_files": "there is no history in git, so only the files that its run was seen to use were compared",
    "commit_not_fetched": ("this shallow clone lacks the recorded commit", _FETCH_THE_HISTORY),
    "files_not_fetched": ("this shallow clone lacks {files:list} as recorded", _FETCH_THE_HISTORY),
    "files_lost": ("no commit holds {files:list} as recorded", ". Go back to that version"),
    "unused_files_lost": "no commit holds {files:list} as recorded, which its run did not use",
    "earlier_commit": (
        "no commit holds {files:list} as recorded, so it is compared with {commit:.7} "
        "and what updates have accepted since"
    ),
    "unrecorded": "an earlier release recorded it without {names:list}, where a change is seen only after an update",
    # Why its old side does not run.
    "build_failed": ("the build failed on the code {than} ({why})", ". Mend the setting build"),
    "lacks_dependencies": "the code {than} does not run ({error:line}), and {missing:list}: {why}",
    "lacks_a_module": ("the code {than} imports {module}, which is not installed", ". Install it"),
    "old_model_not_paired": "no pair ran the old code with its old model",
    # Why a pair does not show a change.
    "unseen_model": ("it loads the runtime from native code, and no model was seen", ". Name the model with uses="),
    "pinned_file": (
        "git does not keep it, so both sides read today's, and {pins:list} says that it was another",
        ". Record a baseline before the change, or check it yourself",
    ),
    "todays_files_loaded": ("the old side loaded today's {files:list}", ". Find files relative to __file__"),
    "untracked_model": ("git does not keep it, and {why}", _CHECK),
    "program_outside": ("it lies outside the repository, so the old side had today's", _CHECK),
    "program_not_built": (_NOT_BUILT, ". Have the command in build make it"),
    "program_without_a_build": (_NOT_BUILT, ". Give the command that makes it as build="),
    "reference_lacks": ("the reference lacks it", _PREPARE),
    "reference_ran_with": ("the reference ran with {version}", _PREPARE),
    "fetch_failed": ("{why}", _PREPARE),
    "fetched_in_vain": ("the old side found today's in spite of that", _PREPARE),
    "not_fetched": (
        "the old side did not have the recorded version",
        ". Pass --ortperf-fetch, list it in ignore_dependencies",
    ),
    # Its models that git does not keep.
    "of_a_model": "{model}: {note}",
    "model_without_a_twin": "{model} has no twin, so a change of it will be unchecked: {why:line}",
    "model_compared": "{model} has changed, and was compared with its twin. It takes {share:.0%} of a call",
    "model_compared_on_guesses": (
        "{model} has changed, and was compared with its twin on guessed inputs, as if it took the whole call"
    ),
    "twin_failed": "{why:line}",
    "twin_not_in_the_baseline": "the baseline has no twin of it",
    "not_loaded_again": "another run of the same code did not load it",
    "recorded_model_missing": "the old side did not have the recorded one",
}
