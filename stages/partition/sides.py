"""A model as two: the part before some tensors, and the part after them."""

import difflib
from collections.abc import Sequence

import onnx
import onnx_ir as ir

from ..errors import BadInput
from ..model import graphs
from ..model.reading import reads, required_inputs, upstream, varying
from ..model.records import CUT_LENGTH, Model
from ..runtime import client
from ..workspace import Workspace
from .records import Sides


def sides(workspace: Workspace, model: Model, at: tuple[str, ...]) -> Sides:
    """Each keeps the model's own inputs that it reads, and the outputs that it computes."""
    whole = graphs.read(workspace, model.graph)
    graph, cut = whole.graph, _tensors_named(whole.graph, at)
    behind = set(cut)
    for node in graph:
        if not behind.isdisjoint(reads(node)):
            behind.update(node.outputs)
    late = [value for value in graph.outputs if value in behind and value not in cut]
    if not late:
        raise BadInput("cut.at: nothing is computed from these tensors")
    early = [*cut, *(value for value in graph.outputs if value not in behind)]
    _require_no_bypass(graph, early, late, cut)

    before = graphs.part(whole, early, _inputs_read(graph, upstream(early)))
    after = graphs.part(whole, late, [*cut, *_inputs_read(graph, upstream(late, set(cut)))])
    typed = client.with_onnx_shapes(workspace, graphs.read_proto(workspace, model.structure)).graph
    types = {value.name: value.type for value in (*typed.value_info, *typed.output)}
    for value in (value for value in (*before.graph.output, *after.graph.input) if value.name in at):
        if value.name not in types or not types[value.name].tensor_type.HasField("shape"):
            raise BadInput(f"cut.at: the rank of {value.name} is not known; pin the model's inputs, or cut elsewhere")
        value.type.CopyFrom(types[value.name])
    lengths = {name for value in after.graph.input for name in _name_lengths(value.type.tensor_type.shape)}
    _forget_shapes(after.graph)
    return Sides(graphs.store_proto(workspace, before), graphs.store_proto(workspace, after), tuple(sorted(lengths)))


def _tensors_named(graph: ir.Graph, names: Sequence[str]) -> list[ir.Value]:
    computed = {str(value.name): value for value in varying(graph) if value.name and not value.is_graph_input()}
    for name in (name for name in names if name not in computed):
        hint = "".join(f"; did you mean {each}?" for each in difflib.get_close_matches(name, sorted(computed), 1))
        raise BadInput(f"cut.at: the model computes no tensor {name} from its inputs{hint}")
    return [computed[name] for name in dict.fromkeys(names)]


def _require_no_bypass(graph: ir.Graph, early: list[ir.Value], late: list[ir.Value], cut: list[ir.Value]) -> None:
    before, computed = set(upstream(early)), varying(graph)
    for node in reversed(upstream(late, set(cut))):
        if node in before and not computed.isdisjoint(reads(node)):
            raise BadInput(f"cut.at: both sides need {node.outputs[0].name}; cut at that too")


def _inputs_read(graph: ir.Graph, nodes: list[ir.Node]) -> list[ir.Value]:
    read = {value for node in nodes for value in reads(node)}
    return [value for value in required_inputs(graph) if value in read]


def _name_lengths(shape: onnx.TensorShapeProto) -> list[str]:
    """An unknown batch becomes 1. The other unknown dimensions are cut_length, cut_length_2 and so on."""
    if len(shape.dim) > 1 and not shape.dim[0].HasField("dim_value"):
        shape.dim[0].dim_value = 1
    unknown = [dim for dim in shape.dim if not dim.HasField("dim_value")]
    for number, dim in enumerate(unknown, 1):
        dim.dim_param = CUT_LENGTH if number == 1 else f"{CUT_LENGTH}_{number}"
    return [dim.dim_param for dim in unknown]


def _forget_shapes(graph: onnx.GraphProto) -> None:
    """The whole model's names for dimensions mean nothing here. Pinning gives the outputs their sizes."""
    graph.ClearField("value_info")
    for number, value in enumerate(graph.output):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if not dim.HasField("dim_value"):
                dim.dim_param = f"output_{number}_size_{axis}"
