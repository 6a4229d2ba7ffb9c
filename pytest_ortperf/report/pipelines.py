"""Notes on a user's code and its models, and why its old side does not run."""

from collections.abc import Mapping, Sequence

from ..judge.agreement import in_brief
from ..judge.code_changes import IgnoredChange, OtherPython, OtherSystem, Remark
from ..judge.plan import Change
from ..results import Agreement
from ..units import listed

THREADS_LEFT_ALONE = "threads in a marker, flag or ini key leaves a pipeline alone. Pass threads= in its call"
NO_MODEL_RAN = "no model ran in its timed calls. If a cache answers them, give each call another input"
TODAYS_TEST = "its test has changed too, so these figures are of today's test on both versions of the code"
OTHER_TESTS = "its test has changed too, and the old code cannot run today's, so the two sides ran different tests"

# These are the remedies for a side that fails.
ONE_PORT = "Two sides run at once, beside the test itself, so have the fixture take a free port, such as port 0."
WRITES_TO_THE_WORK_TREE = "Each side runs in a checkout of its own, so find that file relative to __file__."
NOT_REPEATABLE = (
    "It passed once, and fails when it is run again with new fixtures. Have it leave global state and wider fixtures "
    "as it found them, or measure a part that can be repeated with ortperf.call."
)

# These say why a model was not compared with its twin.
NO_TWIN_STORED = "the baseline has no twin of it"
NOT_LOADED_AGAIN = "another run of the same code did not load it"


def describe(remark: Remark) -> str:
    match remark:
        case OtherPython(recorded, today):
            return f"it was recorded under Python {recorded}; both sides run under {today}"
        case IgnoredChange(change):
            return f"not compared, as ignore_dependencies asks: {change.text}"
        case OtherSystem(change):
            return f"recorded on another system or Python, which may be why: {change.text}"


def shared_port(port: int) -> str:
    return f"it talks to port {port}, which the test's own run holds. {ONE_PORT}"


def left_behind(names: Sequence[str]) -> str:
    return f"its sides lack {listed(names)}, too large to copy and ignored by git. If needed, name it with uses="


def both_read(names: Sequence[str]) -> str:
    return f"both sides read today's {listed(names)}, which git does not keep"


def is_new(than: str) -> str:
    return f"the code {than} lacks this test and cannot run it, so nothing can have got slower"


def work_finished(returned: str) -> str:
    return f"its call returns {returned}, whose work was then done as part of the call"


def other_answers(found: Mapping[str, Agreement]) -> str:
    return f"its answers differ: {in_brief(found)}"


def other_session_options(changes: Sequence[str]) -> str:
    return f"the machine or the environment gives both sides other options than were recorded: {listed(changes)}"


def build_failed(than: str, error: Exception) -> str:
    return f"the build failed on the code {than} ({error}). Mend the setting build"


def old_code_lacks_dependencies(than: str, complaint: str, missing: Sequence[Change]) -> str:
    """Name them all, with the reason and the remedy of the first."""
    texts = listed([change.text for change in missing])
    return f"the code {than} does not run ({complaint}), and {texts}: {missing[0].why_fixed}. {missing[0].remedy}"


def old_code_lacks_a_module(than: str, module: str) -> str:
    return f"the code {than} imports {module}, which is not installed. Install it"


def does_not_run_on_old_code(than: str, error: Exception, is_a_factory: bool) -> str:
    what = "factory" if is_a_factory else "test"
    return f"has a {what} that does not run on the code {than}: {error}"


def model_without_a_twin(model: str, why: str) -> str:
    return f"{model} has no twin, so a change of it will be unchecked: {why}"


def note_on_a_model(model: str, note: str) -> str:
    """Pass on a note from recording the model alone. Its promise of git's old model does not hold here."""
    return f"{model}: {note.partition('. A change will be')[0]}"


def model_compared(model: str, share: float) -> str:
    return f"{model} has changed, and was compared with its twin. It takes {share:.0%} of a call"


def model_compared_on_guessed_inputs(model: str) -> str:
    return f"{model} has changed, and was compared with its twin on guessed inputs, as if it took the whole call"


def model_explanation(model: str, message: str, explanation: Sequence[str]) -> list[str]:
    """Turn the failure and the explanation of a model alone into lines about the code that runs it."""
    causes = [line for line in explanation if line.startswith("cause: ")]
    lines = [f"cause: {model}: {line.removeprefix('cause: ')}" for line in causes]
    lines.append(f"changed: {model}, which {message}")
    lines += [line for line in explanation if line not in causes]
    return lines
