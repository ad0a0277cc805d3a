"""The rewrites for speed keep the outputs, and leave alone what they cannot."""

from collections import Counter

import onnx_ir as ir
import pytest
from encoders import LAYER, encoder
from models import stored
from rewriting import is_left_alone, op_types, rewritten

from onnxfit.stages.estimate.blocks import cut
from onnxfit.stages.model import graphs
from onnxfit.stages.optimize.ort_graph.pipe import ort_graph
from onnxfit.stages.partition.blocks import partition
from onnxfit.stages.quantize.branches import inner_nodes

SCORES = "s# = MatMul(qt#, kt#) l# = Mul(s#, scale)"
SCALINGS = {
    "scores": SCORES,
    "by a division": "s# = MatMul(qt#, kt#) eight# = Constant<value_float=8.0>() l# = Div(s#, eight#)",
    "both sides": "qs# = Mul(qt#, scale) ks# = Mul(scale, kt#) l# = MatMul(qs#, ks#)",
}


def scaled(how):
    return encoder(layer=LAYER.replace(SCORES, SCALINGS[how]))


@pytest.mark.parametrize("how", SCALINGS)
def test_the_scale_goes_into_the_weights(workspace, how):
    after = rewritten(workspace, scaled(how), "fold-attention-scale", tolerance=1e-5)
    folded = ort_graph(workspace, stored(workspace, after), ("constant-folding",)).model
    assert {"Mul", "Div"}.isdisjoint(op_types(graphs.read_proto(workspace, folded.graph)))


@pytest.mark.parametrize(
    ("old", "new"),
    [("MatMul(h#, wk#)", "MatMul(h#, wq#)"), ("a# = Add(h#, or#)", "z# = Add(qb#, or#) a# = Add(h#, z#)")],
    ids=["a shared weight", "queries that are read twice"],
)
def test_the_scale_stays_where_others_would_get_it_too(workspace, old, new):
    assert is_left_alone(workspace, encoder(layer=LAYER.replace(old, new)), "fold-attention-scale")


@pytest.mark.parametrize("how", SCALINGS)
def test_each_head_is_computed_by_itself(workspace, how):
    counts = Counter(op_types(rewritten(workspace, scaled(how), "split-attention-heads", tolerance=1e-5)))
    assert (counts["Softmax"], counts["Split"], counts["Concat"]) == (8, 6, 2)


def test_a_bias_for_each_head_is_split_too(workspace):
    biased = LAYER.replace("m# = Add(l#, mask)", "x# = MatMul(vt#, kt#) y# = Tanh(x#) m# = Add(l#, y#)")
    assert op_types(rewritten(workspace, encoder(1, layer=biased), "split-attention-heads")).count("Split") == 4


def test_heads_whose_weights_are_an_output_stay_together(workspace):
    model = encoder(1)
    model.graph.output.add(name="p0").type.tensor_type.elem_type = 1
    assert is_left_alone(workspace, model, "split-attention-heads")


def test_a_residual_of_one_token_is_no_bias(workspace):
    assert op_types(rewritten(workspace, encoder(1, tokens=1), "fuse-linear-bias", tolerance=1e-5)).count("Gemm") == 4


def test_the_inside_of_a_branch_runs_from_one_layer_to_the_next():
    nodes = list(ir.serde.deserialize_model(encoder(1)).graph)
    assert {node.outputs[0].name for node in inner_nodes(nodes)} == {"u0", "ub0", "r0", "d0"}


def test_equal_layers_are_cut_as_one_model(workspace):
    model = stored(workspace, encoder(4))
    places = {block.name: block.nodes for block in partition(workspace, model.structure, "layer").blocks}
    parts = cut(workspace, model, model.structure, places)
    assert parts.keys() == places.keys() and parts["layer_1"] == parts["layer_2"] != parts["embedding"]
