"""The words for what is said of a model, of its twin, and of its old file in git."""

from ..notes import Wordings

WORDINGS: Wordings = {
    "grew": ("its {what} grew from {before:size} to {after:size}", ". To limit that, set max_size_mb"),
    "denormals": (
        "it has {count:,} denormal weights, where the baseline recorded {before:,}",
        ". They make some CPUs, Intel's above all, many times slower. Set them to 0 in the file, as ortperf tune "
        "--write does where that gains. The option {option} reaches only the thread that makes a process's first "
        "session",
    ),
    "own_inputs": "the two models take other inputs, so each ran on its own: {changes:few}",
    "same_outputs": "its outputs are the same",
    "other_outputs": "its outputs differ: {agreement:agreement}",
    "on_guessed_inputs": "{finding}. Its inputs were guessed, and real ones would tell more",
    "recorded_bundle": ("it runs the bundle that its entry was recorded with", ". To choose one, set web_bundle"),
    "default_bundle": ("it ran the bundle {bundle}", ". If your page imports another, set web_bundle"),
    "entry_predates_libraries": (
        "its entry predates the tracking of libraries and of a list's shapes; an update adds them"
    ),
    "operators_not_recorded": "its operators were not recorded: {why}",
    "todays_library": ("both sides would load today's file", ". Check it yourself"),
    "todays_browser": ("both sides would run in today's browser", ". Check it yourself"),
    # Its twin.
    "twin_not_stored": "no twin was stored: {why}",
    "git_in_place_of_a_twin": "{why}. A change will be compared with git's old model",
    "old_twin_kept": "the old twin was kept, since the graph is the same, though {why}",
    "margin_not_narrowed": "its twin's margin was not narrowed: {why}",
    "wide_margin": (
        "its twin's time is known only to {margin:.1%}, so a small change may be inconclusive",
        ". Each update narrows that",
    ),
    "twin_only_in_git": ("its twin {name} is missing", ". Git still has it; restore it with --ortperf-update"),
    "twin_missing": ("its twin {name} is missing", ". Commit the twins folder, or restore it with --ortperf-update"),
    "early_twin": ("an earlier release stored its twin, which may hold learned values", ". An update replaces it"),
    # Why its old self is not to be had.
    "no_twin": "there is no twin ({why})",
    "did_not_run": "the {source} did not run ({why:line})",
    "refuses_the_inputs": "the {source} does not take today's inputs ({why:line})",
    "model_without_a_path": ("the model is not given by its path, so git has no old version of it", ". Pass its path"),
    "model_not_in_git": ("{file} is not kept in git", ". Commit it, or record a baseline"),
    "former_model_guessed": (
        "{commit:.7} has no {path}, so {former} was taken for it",
        ". To choose another, pass against=",
    ),
    "former_model_unknown": (
        "{commit:.7} has no {path}, and its test may have used {models:few}",
        ". Name the old model with against=, or record a baseline",
    ),
}
