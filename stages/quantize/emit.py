"""Write the QDQ groups of annotated and solved nodes. Nothing is chosen or rounded here."""

from dataclasses import replace

import onnx_ir as ir

from ..model import graphs
from ..model.draft import Draft
from ..model.editor import Editor, Replacement
from ..model.records import File, Model
from ..runtime.values import decode
from ..workspace import Workspace
from . import params
from .groups import GroupWriter, Solved
from .legalize import legalize
from .specs import NodeSpecs, Solution, Spec


def emit(
    workspace: Workspace,
    model: Model,
    nodes: tuple[NodeSpecs, ...],
    solutions: tuple[Solution, ...],
    book: File | None = None,
    provider: str = "",
) -> Model:
    """With a provider's `book`, the model is to run there. Without, it is for the CPU, and no shape is inferred."""
    opened = graphs.read(workspace, model.graph)
    editor = Editor(opened)
    solved = {spec: each for solution in solutions for spec, each in _opened(workspace, solution).items()}
    writer = GroupWriter(editor, solved.__getitem__)
    in_order = list(opened.graph)
    specs_of = {in_order[each.place]: each for each in nodes}
    cores: set[ir.Node] = set()

    def write(node: ir.Node, op: Draft) -> Replacement:
        specs = specs_of[node]
        if not specs.outputs:
            return op.like(node, *writer.inputs(node, specs, op))
        core, results = writer.group(node, specs, op)
        cores.add(core)
        editor.succeed(node, core, op.nodes)
        return results

    if book:
        editor.infer()
    editor.rewrite(lambda node: write if node in specs_of else None, infers=False)
    if book:
        legalize(editor, cores, book, provider)
    return graphs.store(workspace, editor.finish())


def _opened(workspace: Workspace, solution: Solution) -> dict[Spec, Solved]:
    scales = decode(workspace.blobs.read(solution.scales))["scales"]
    results = {}
    for spec, scale, zero, stored in zip(solution.specs, scales, solution.zero_points, solution.constants, strict=True):
        chosen = replace(params.unsolved(spec), scale=scale, zero_point=zero)
        results[spec] = chosen, graphs.read_tensor(workspace, stored) if stored else None
    return results
