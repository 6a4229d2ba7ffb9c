"""The words for what was measured, what it was compared with, and what that left uncovered."""

from ..notes import Wordings

_ACCEPT = "accept it with --ortperf-update"
_OTHER_SIDES = {"twin": "its twin", "same model": "its old setup", "old model from git": "its old file"}

WORDINGS: Wordings = {
    # While a side was measured.
    "empty_outputs": "all its outputs are empty, so part of it may have had no work; give real inputs=",
    "varying_work": (
        "its work varies between calls: the same inputs gave outputs of other shapes",
        ". If an input controls the randomness, fix it with inputs=",
    ),
    "not_finite": "output {outputs:quoted} is not finite, which may change the timing; give real values with inputs=",
    "too_few_runs": "max_time={max_time:g} allowed {done} of the {wanted} runs wanted",
    "fell_back": "fell back: {why:line}",
    "fell_back_from": "fell back: with {provider}, {why:line}",
    "nodes_on_the_cpu": "{count:nodes} left on the CPU",
    "leak": "memory grows by {bytes:size} with every {step}",
    "no_room": "two copies need {needed:size} of {memory} and {free:size} is free",
    # What it was compared with.
    "other_side": lambda source, name: _OTHER_SIDES.get(source) or name,
    "weaker_reference": "compared with the {source}, since {reasons}",
    "new_since_the_base": "{ref} does not have it",
    "without_the_base": "it was not compared with {ref}: {why}",
    "baseline_for_the_base": "compared with its baseline, not with {ref}: {why}",
    "former_test": "compared with the entry of {test}, which no longer exists; --ortperf-update moves the entry",
    "former_test_moved": "compared with the entry of {test}, which no longer exists",
    "several_former_tests": (
        "it may be any of these entries, whose tests no longer exist: {entries:list}. Nothing was compared",
        '. To choose, edit that entry\'s "test"',
    ),
    "recorded_afresh": "it is recorded afresh, and nothing was compared with the vanished {tests:list}",
    "not_for_this_machine": "{release} was recorded elsewhere and cannot be installed here, so both sides run today's",
    "reference_under": "the reference ran under {ran}, but the baseline was recorded under {recorded}",
    "coarse_view": "other work kept the cores busy, so only a loss of parallelism of over {least:.0%} could show",
    "slower_on_a_busy_machine": "it {check}, but nothing changed and the machine was busy",
    "other_values": "its stored figures were not used, since they were recorded on other input values",
    "unreadable_vram": "VRAM was not compared, since it cannot be read for this device",
    # What is accepted.
    "accepted": "accepted: it {check}",
    "accepted_in_the_baseline": "accepted in the baseline: it {check}",
    "accepted_unchecked": "accepted in the baseline, though {unchecked}",
    "subject_of": "it {check}",
    "not_compared": "{why}",
    # What was not compared.
    "uncovered": "{changes:changes}, and {why}",
    "no_stored_figures": (
        'compare="stored" found no figures for this work and machine class',
        ". Record them here with --ortperf-update",
    ),
    "not_paired": ("it was not paired: {why}", f", then {_ACCEPT}"),
    "dependency_not_paired": ("it was not paired: {why}", f", or {_ACCEPT}"),
    "runtimes_not_paired": (
        "the two were not paired",
        ". To pair them, pass --ortperf-fetch or --ortperf-reference-python",
    ),
    "versions_not_paired": (
        "the two were not paired",
        f". Pass --ortperf-fetch, list it in ignore_dependencies, or {_ACCEPT}",
    ),
    "no_room_to_pair": (
        "nothing could be paired with it: {reasons}",
        f". Run it where there is more memory, or {_ACCEPT}",
    ),
    "no_old_model": (
        "nothing could be paired with it: {reasons}",
        f". Restore the twin, or fetch the commit that has the old model, or {_ACCEPT}",
    ),
    "no_old_code": ("nothing could be paired with it: {reasons}", f", or {_ACCEPT}"),
    "one_after_the_other": (
        "{why}, so they ran one after the other and time was judged at stored_tolerance only",
        ". Free some memory",
    ),
    "other_runtime": (
        "the runtime changed from {recorded} to {today}, and the reference ran under {ran}",
        ". Give --ortperf-reference-python an environment with {recorded}",
    ),
    "unlisted_vram": (
        "VRAM was not compared, since the driver does not list this process",
        f". Give the container the host's PID namespace (--pid=host), set memory=False, or {_ACCEPT}",
    ),
    "pairs_do_not_spin": ("pairs run with spinning off", ". Check it yourself; a test with rate= pairs it"),
    "not_replayed": (
        "a baseline may not choose providers, libraries or files, so the reference runs with today's",
        ". Check it yourself",
    ),
    "setup_not_recorded": (
        "both sides get today's settings",
        ". Record a baseline before the change, or check it with ortperf compare --try",
    ),
    "pin_not_installed": (
        "{name} {version} is installed, which both sides then ran",
        ". Install what the project's files ask for",
    ),
    # The answers of the two sides.
    "random_outputs": "its outputs differ from one run to the next, so they were not compared",
    "random_under_limits": (
        "{limits} could not be judged, since its outputs differ from one run to the next",
        ". Seed it, or take the limit away",
    ),
    "no_old_outputs": (
        "{limits} could not be judged without the old model's outputs: {why}",
        f". Pass the old model as against=, or {_ACCEPT}",
    ),
    "outputs_not_compared": "{limits} could not be judged, since the two sides' outputs were not compared",
    "no_rows_of_scores": (
        "{limits} could not be judged, since no output has rows of scores",
        ". Use validate= instead",
    ),
    "no_old_score": "its score was not compared, since {than} has none: {why:line}",
    "random_score": ("its score differs from one run to the next ({first:g}, then {second:g})", ". Seed it"),
    "other_work": "the two sides did different work, since their outputs have other shapes: {shapes:shapes}",
    # What `ortperf bisect` says as it goes.
    "comparing_releases": "comparing {bad} with {good}",
    "trying_release": "trying {release}",
    "skipped_release": "skipped {release}: {why:line}",
    "good_release": "{release} is good: it {check}",
    "bad_release": "{release} is bad: it {check}",
    "release_or_skipped": "{release} (or one that was skipped: {skipped:all})",
}
