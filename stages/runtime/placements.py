"""What the child process asks of an execution provider: where would the nodes of this model run?"""

import json
from pathlib import Path
from typing import Any

from .sessions import Provider, open_session

RECORDED = {"session.record_ep_graph_assignment_info": "1"}

# QNN unloads its backend with the last session, and loading it again takes five times as long as a probe.
_kept_open: dict[str, object] = {}


def start(provider: Provider, trivial: str) -> None:
    """Raise unless the provider takes the `trivial` model. One that cannot start may otherwise say nothing."""
    if (key := json.dumps(provider)) not in _kept_open:
        session = open_session(bytes.fromhex(trivial), ".", "disable", provider, RECORDED, intra_op_num_threads=1)
        if all(part.ep_name != provider["name"] for part in session.get_provider_graph_assignment_info()):
            raise RuntimeError("it takes no node of a trivial model")
        _kept_open[key] = session


def place(model: str, weights: str, provider: Provider, level: str, tracing: dict[str, str]) -> dict[str, Any]:
    """`tracing` has the options that make the provider write its reasons to a `{folder}`."""
    folder = Path(model).parent
    provider["options"] = {**provider["options"], **{key: text.format(folder=folder) for key, text in tracing.items()}}
    try:
        session = open_session(model, weights, level, provider, RECORDED, intra_op_num_threads=1)
        parts, error = session.get_provider_graph_assignment_info(), None
    except Exception as failure:
        if isinstance(failure, MemoryError) or "bad_alloc" in str(failure):
            raise
        parts, error = [], str(failure)
    traces = [json.loads(path.read_bytes()) for path in folder.glob("*.json")]
    nodes = [(part.ep_name == provider["name"], node.name) for part in parts for node in part.get_nodes()]
    return {
        "partitions": sum(part.ep_name == provider["name"] for part in parts),
        "taken": [name for is_taken, name in nodes if is_taken],
        "left": [name for is_taken, name in nodes if not is_taken],
        "reasons": {node["node_name"]: node["reason"] for trace in traces for node in trace["unsupported_nodes"]},
        "error": error,
    }
