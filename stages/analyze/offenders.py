"""Each offending node or pattern as a model of its own, for a viewer or a bug report. Its data is made up."""

import re

import onnx

from onnxfit.cache.blobs import Blob

from ..model.reading import bodies
from ..providers.excerpt import excerpt, runnable
from ..providers.groups import groups
from ..providers.units import units
from ..workspace import Workspace
from .anonymize import anonymize
from .opened import resolved_graph
from .records import Findings, Patterns, Resolved, SupportLevel, worst


def offenders(
    workspace: Workspace, resolved: Resolved, patterns: Patterns, findings: Findings, levels: tuple[SupportLevel, ...]
) -> dict[str, Blob]:
    """The models, by file name. A node inside a body is saved with the body's owner, if that offends too."""
    model = resolved_graph(workspace, resolved.graph)
    saved: dict[str, Blob] = {}
    covered: set[object] = set()
    for unit in (*groups(model), *units(model.graph.all_nodes())):
        level = worst(findings.verdicts[node.name or ""].level for node in unit.nodes)
        if level in levels and unit.core not in covered:
            covered.update(unit.nodes, *(body.all_nodes() for node in unit.nodes for body in bodies(node)))
            place = min(resolved.origins[unit.core.name or ""], default=0)
            label = re.sub(r"[^A-Za-z0-9]+", "_", f"{unit.subject} {patterns.names[place]}").strip("_")[:80]
            structure = onnx.ModelProto.FromString(excerpt(unit.nodes, model.opset_imports, in_context=False))
            anonymize(structure, unit)
            alone = runnable(structure.SerializeToString())
            saved[f"{len(saved):04}_{level.lower()}_{label}.onnx"] = workspace.blobs.put(alone.SerializeToString())
    return saved
