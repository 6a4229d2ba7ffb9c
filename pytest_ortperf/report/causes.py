"""What differs between two sides, in the user's terms."""

from collections.abc import Sequence

from ..judge import differences as d
from ..judge.profiles import is_conversion, is_fused
from ..units import listed, plural, size

_MOST = 3
_MOST_TYPES = 6
_LONGEST_CODE = 60


def changed_lines(differences: Sequence[d.Difference], most: int = _MOST) -> list[str]:
    """These say what differs, and claim nothing about its cost."""
    lines = [f"changed: {describe(difference)}" for difference in differences[:most]]
    if len(differences) > most:
        lines[-1] += f" (-v lists {len(differences) - most} more)"
    return lines


def describe(difference: d.Difference) -> str:
    match difference:
        case d.NodeCounts(counts):
            return f"the graph has other nodes: {node_counts(counts)}"
        case d.NodesEdited(type, edits):
            return _edits(type, edits)
        case d.MoreOutputs(names):
            return f"the graph has more outputs: {listed(names, _MOST)}"
        case d.WeightsAsInputs(count) if count > 0:
            why = "so the runtime can no longer fold, fuse or pack them"
            return f"{plural(count, 'weight')} became inputs of the graph, {why}"
        case d.WeightsAsInputs(count):
            return f"{plural(-count, 'weight')} are no longer inputs of the graph"
        case d.WeightsInSubgraphs(moved_bytes):
            return f"{size(abs(moved_bytes))} of weights moved {'into' if moved_bytes > 0 else 'out of'} a subgraph"
        case d.DenormalWeights(count):
            return f"{count:,} of its weights are now denormal"
        case d.OtherDeclaration(what, before, after):
            return f"{what} is {after}, and was {before}"
        case d.OtherFeed():
            return f"it {_is_fed(difference)}"
        case d.OtherSetup(changes):
            return f"the setup changed: {'; '.join(changes)}"
        case d.OtherKernels(counts):
            return f"{_what_the_runtime_does(counts)}: {node_counts(counts)}"
        case d.OtherWork(type):
            return f"its {type} nodes get tensors of other shapes, or run more often"
        case d.InModel(model, d.OtherFeed() as feed):
            return f"{model} {_is_fed(feed)}"
        case d.InModel(model, inner):
            return f"{model}: {describe(inner)}"
        case d.OtherRunCount(model, 0):
            return f"a call now runs {model}"
        case d.OtherRunCount(model, before, after):
            return f"the runs of {model} in a call went from {before:.3g} to {after:.3g}"
        case d.MoreSessions():
            return _more_sessions(difference)
        case d.MoreProcesses(name, before, after):
            return f"it runs {after} processes of {name} at once, and ran {before}"
        case d.ProcessGrew(name, is_memory):
            who = f"the process {name}" if name else "a child process"
            return f"{who} {'holds more memory' if is_memory else 'takes more time'}"
        case d.CodeChanged(file, function, line, text, was_removed):
            where = f"{function} in {file}" if function else file
            return f"{where} {'lost its' if was_removed else 'changed at'} line {line}: {shortened(text)}"
    raise TypeError(f"{difference!r} has no wording")


def node_counts(counts: Sequence[d.Count]) -> str:
    return listed([f"{count.type} {count.before} to {count.after}" for count in counts], _MOST_TYPES)


def shortened(code: str) -> str:
    return code if len(code) <= _LONGEST_CODE else f"{code[: _LONGEST_CODE - 3]}..."


def _more_sessions(more: d.MoreSessions) -> str:
    where = f", at {more.line.name}:{more.line.number}" if more.line else ""
    if more.in_each_call and more.before == 0 and more.after >= 1:
        return f"each call creates a session{where}"
    when = "in a call" if more.in_each_call else "that it creates"
    return f"the sessions of {more.model} {when} went from {more.before:.3g} to {more.after:.3g}{where}"


def _is_fed(feed: d.OtherFeed) -> str:
    return f"is fed {feed.input} of {listed(feed.after, _MOST)}, and was fed {listed(feed.before, _MOST)}"


def _what_the_runtime_does(counts: Sequence[d.Count]) -> str:
    if is_conversion(counts[0].type):
        return "the runtime converts or copies other tensors"
    if any(is_fused(count.type) for count in counts):
        return "the runtime fuses other nodes"
    return "the runtime is left with other nodes to run"


def _edits(type: str, edits: Sequence[d.Edit]) -> str:
    sentences = []
    for edit in edits[:2]:
        *first, last = map(_new_value, edit.values[:_MOST])
        values = f"{', '.join(first)} and {last}" if first else last
        sentences.append(f"in {plural(len(edit.nodes), f'{type} node')}, {values}")
    if others := sum(len(edit.nodes) for edit in edits[2:]):
        sentences.append(f"{others} more changed in other ways")
    return "; ".join(sentences)


def _new_value(value: d.NewValue) -> str:
    if isinstance(value.before, d.Size) and isinstance(value.after, d.Size):
        return f"{value.name} went from {value.before.count:,} to {_value(value.after)}"
    return f"{value.name} went from {_value(value.before)} to {_value(value.after)}"


def _value(value: d.Value) -> str:
    if isinstance(value, d.Size):
        unit = value.unit if value.count == 1 else f"{value.unit}s"
        return f"{value.count:,} {unit}" if value.unit else f"{value.count:,}"
    return "unset" if value is None else value
