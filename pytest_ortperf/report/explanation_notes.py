"""The words for an explanation, and for the notes and hints that go with it."""

from ..notes import Wordings
from . import causes, code_costs, operators

WORDINGS: Wordings = {
    "cause": "cause: {difference}",
    "changed": causes.changed_lines,
    "changed_code": code_costs.what_changed,
    "changed_model": "changed: {model}, which {check}",
    "changed_weights": "changed: weights {before:size} to {after:size}",
    # Tables, and the lines beneath them.
    "operator_table": operators.operator_table,
    "operator_shares": operators.share_table,
    "top_operators": operators.top_operators,
    "top_tensors": operators.top_tensors,
    "code_table": code_costs.change_table,
    "code_profile": code_costs.as_profiled,
    "in_model": "in {model}:",
    "node_that_grew": operators.node_that_grew,
    "moved_nodes": operators.provider_changes,
    "kernel_changes": operators.kernel_changes,
    "phase_that_grew": operators.phase_growth,
    "graph_size": "the model has {nodes} nodes and {weights:size} of weights, of which {kernels} nodes are left to run",
    "unread_graph_size": "the model has a graph, of which {kernels} nodes are left to run",
    # What a profile of single calls cannot show.
    "callers_wait": (
        "a call takes no more CPU time, so the callers wait for one another: look for a lock, or for the GIL"
    ),
    "cpu_between_calls": (
        "its calls fill {percent:.2g}% of the time, so most of the CPU goes to what runs between them, such as a pool "
        'that spins. To stop that: "session.intra_op.allow_spinning": "0"'
    ),
    "kept_by_the_allocator": (
        "glibc kept freed memory, which varies between runs: with {variables} the peak is {mb:number} MB"
    ),
    # How far a profile goes.
    "profiled_feed": "the operators are those of {what} {number} of {count}",
    "no_openvino_layers": "this OpenVINO build gives no per-layer counters, so each partition is one row",
    "times_on_a_device": "on a device, a node's time may be only that of queueing its work",
    "peak_is_estimated": (
        "tensors at the peak are estimated from the optimised graph and the shapes of a real run; kernels' scratch "
        "memory, packed copies of weights and activations inside subgraphs are not in the list"
    ),
    "no_peak": "no tensors at the peak: the optimised graph cannot be read back",
    "out_of_time": "the search for a cause was stopped after {seconds:.0f} s. With profile=True it has no time limit",
    "not_profiled": "could not be profiled: {why}",
}
