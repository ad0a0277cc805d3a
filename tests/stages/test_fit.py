import math
import random

import numpy as np
import onnx
import pytest
from fit_examples import SELECT, X, graph, ints
from models import case, parse, stored, whole
from rewriting import is_left_alone, op_types, outputs, placed, rewritten

from onnxfit.conf.capabilities.rewrite import FIT
from onnxfit.stages.model.records import Model
from onnxfit.stages.optimize.rewrite.pipe import rewrite

ALL = tuple(capability.name for capability in FIT)


MASKED = f"""g (int64[1,4] mask, float[1,2,4,4] scores) => (float[1,2,4,4] y) <{ints(zero=0, one=1, last=[1])}> {{
    shape = Shape(mask) length = Gather(shape, one) positions = Range(zero, length, one)
    column = Unsqueeze(positions, last) causal = GreaterOrEqual(column, positions)
    wanted = Cast<to=9>(mask) keep = And(causal, wanted)
    floor = Constant<value_float=-100.0>() masked = Where(keep, scores, floor) y = Softmax(masked)
}}"""


@pytest.mark.parametrize("text", [MASKED, MASKED.replace(",4", ",12")])
def test_a_comparison_of_an_old_opset_no_longer_hides_the_shapes_after_it(workspace, text):
    assert "Softmax" in placed(parse(text, 14))[1]
    assert placed(rewritten(workspace, text, "fold-shape-arithmetic", opset=14)) == (1, [])


def test_an_if_on_a_shape_becomes_its_branch(workspace):
    text = f"""g (float[3,1] x) => (float[3] y) <{ints(one=1, axis=[1])}> {{
        shape = Shape(x) width = Gather(shape, one) is_one = Equal(width, one) outer = Tanh(x)
        y = If(is_one) <then_branch = a () => (p) <float k = {{2}}> {{ s = Squeeze(x, axis) p = Mul(s, k) }},
                        else_branch = b () => (q) {{ q = Identity(outer) }}>
    }}"""
    assert op_types(rewritten(workspace, text, "fold-shape-arithmetic")) == ["Squeeze", "Mul"]


def test_only_the_fixed_dimensions_of_a_dynamic_shape_are_folded(workspace):
    body = "s = Shape(x) a = Gather(s, z) b = Gather(s, o) c = Div(b, m) y = Concat<axis=0>(a, c)"
    after = rewritten(workspace, graph("float[n,7] x", body, ints(z=[0], o=[1], m=[-2])), "fold-shape-arithmetic")
    assert op_types(after) == ["Shape", "Gather", "Concat"]


@pytest.mark.parametrize(
    "text",
    [
        "g (float[n,4] x) => (int64[2] y) <float[1,4] r> { r = Relu(x) y = Shape(r) }",
        "g (float[?,4] x) => (int64[2] y) <float[1,4] r> { r = Relu(x) y = Shape(r) }",
        "g () => (y) <float a = {0}, float b = {1}, float c = {0.1}> { r = Range(a, b, c) y = Less(r, c) }",
        "g (float[-1,4] x) => (int64[2] y) { y = Shape(x) }",
        "g (int64[2] x) => (int64[2] y) <int64[2] x = {1, 2}> { y = Add(x, x) }",
        """g (int64 n, bool go, float[1] x) => (y, sizes) { y, sizes = Loop(n, go, x)
           <body = b (int64 i, bool c, float[1] v) => (d, w, s)
           { d = Identity(c) w = Concat<axis=0>(v, v) s = Shape(v) }> }""",
    ],
    ids=["stale", "stale-unnamed", "rounded-by-the-kernel", "minus-one", "overridable", "loop-carried"],
)
def test_what_can_change_is_not_folded(workspace, text):
    assert is_left_alone(workspace, text, "fold-shape-arithmetic")


@pytest.mark.parametrize("name", ["constant_fold_blowup", "dynamic_shape_slice", "qdq_weights", "initializer_is_input"])
def test_cases_give_nothing_to_fit(workspace, name):
    assert is_left_alone(workspace, case(name), *ALL)


def test_layers_share_one_bias_and_a_gathernd_in_order_is_a_reshape(workspace):
    body = "m = GatherND(mask, i) a = Attention(x, k, k, m) y = Attention(a, k, k, m)"
    text = graph("float[1,1,1,4] x, float[1,1,2,4] k, bool[1,2] mask", body, "int64[1,2,2] i = {0,0, 0,1}")
    after = rewritten(workspace, text, *ALL, opset=23)
    assert op_types(after) == ["Where", "Attention", "Cast", "ReduceMax", "Mul", "Attention", "Mul"]


def test_erf_is_as_precise_as_float32(workspace):
    after = rewritten(workspace, graph("float[n] x", "y = Erf(x)"), "expand-erf")
    x = np.concatenate([np.linspace(-6, 6, 20001), [1e-6, -1e30, np.inf]]).astype(np.float32)
    np.testing.assert_allclose(outputs(after, {"x": x})[0], [math.erf(v) for v in x], rtol=1e-6)
    assert is_left_alone(workspace, case("gelu_exact"), "expand-erf")


@pytest.mark.parametrize("updates", ["u = Softmax(g)", "f = Slice(g, z, o) s = Shape(g) u = Expand(f, s)"])
def test_updates_that_mix_the_selected_numbers_stay(workspace, updates):
    body = f"{SELECT} g = GatherND(x, i) {updates} y = ScatterND(x, i, u)"
    assert is_left_alone(
        workspace, graph(X, body, "float zero = {0}, " + ints(z=[0], o=[1])), "masked-scatter-to-where"
    )


def test_mish_is_expanded(workspace):
    assert "Softplus" in op_types(rewritten(workspace, graph(X, "y = Mish(x)"), "expand-elementwise"))


def test_a_dropout_that_trains_stays(workspace):
    assert is_left_alone(workspace, graph(X + ", bool training", 'y = Dropout(x, "", training)'), *ALL)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("abc->cab", ["2,3,4"]),
        ("abc->b", ["2,3,4"]),
        ("ij,jk", ["2,3", "3,4"]),
        ("i,i->", ["3", "3"]),
        ("i, j -> ji", ["3", "2"]),
        ("...j,jk->...k", ["2,3,4", "4,5"]),
        ("...ij,...jk", ["2,1,3,4", "1,5,4,2"]),
        ("bhwc,hkc->bhwk", ["2,3,4,5", "3,6,5"]),
        ("ab,bc,cd->da", ["2,3", "3,4", "4,5"]),
        ("abcdef,fdg->gecba", ["2,2,3,2,3,2", "2,2,3"]),
    ],
)
def test_einsum(workspace, equation, shapes):
    inputs = ", ".join(f"float[{shape}] x{index}" for index, shape in enumerate(shapes))
    text = graph(inputs, f'y = Einsum<equation="{equation}">({", ".join(f"x{i}" for i in range(len(shapes)))})')
    assert "Einsum" not in op_types(rewritten(workspace, text, "einsum-to-matmul", tolerance=1e-5))


def test_a_diagonal_stays(workspace):
    assert is_left_alone(workspace, graph("float[3,3] x", 'y = Einsum<equation="ii->i">(x)'), *ALL)


def high_rank_chain(chance):
    """Random operators on a tensor of rank 6 or 7, between a flat input and a flat output."""
    shape = [chance.randint(1, 3) for _ in range(chance.randint(6, 7))]
    inputs, constants, nodes = (
        [f"float[{math.prod(shape)}] x"],
        {"s": list(shape), "flat": [-1]},
        ["v0 = Reshape(x, s)"],
    )
    for step in range(3):
        v, k, rank = f"v{step}", f"k{step}", len(shape)
        axis, kind = chance.randrange(rank), chance.randrange(13)
        one = [int(index == axis) for index in range(rank)]
        if kind == 0:
            perm = chance.sample(range(rank), rank)
            node, shape = f"Transpose<perm={perm}>({v})", [shape[index] for index in perm]
        elif kind in (1, 2):
            other = [chance.choice((1, size)) for size in shape[chance.randrange(2) :]]
            other[-2:] = [shape[-1], 2] if kind == 2 else other[-2:]
            inputs.append(f"float[{math.prod(other)}] in{step}")
            constants[k] = other
            nodes.append(f"o{step} = Reshape(in{step}, {k})")
            node, shape[-1] = (f"MatMul({v}, o{step})", 2) if kind == 2 else (f"Sub(o{step}, {v})", shape[-1])
        elif kind == 3:
            node, shape[axis] = f"Concat<axis={axis - rank}>({v}, {v})", shape[axis] * 2
        elif kind == 4:
            node, constants[k], shape[axis] = f"Gather<axis={axis}>({v}, {k})", [-1, 0], 2
        elif kind == 5:
            constants[k] = chance.sample(range(rank), 3)
            node = f"Reduce{chance.choice(['Mean', 'Max', 'L2'])}({v}, {k})"
            shape = [1 if index in constants[k] else size for index, size in enumerate(shape)]
        elif kind == 6:
            constants |= {k: [axis], "far": [-99]}
            node = f"Slice({v}, flat, far, {k}, flat)"
        elif kind == 7:
            node, constants[k], shape[axis] = f"Pad({v}, {k})", one + [2 * n for n in one], shape[axis] + 3
        elif kind == 8:
            node, constants[k], shape[axis] = f"Tile({v}, {k})", [n + 1 for n in one], shape[axis] * 2
        elif kind == 9:
            shape = [max(size, 2) for size in shape]
            node, constants[k] = f"Expand({v}, {k})", list(shape)
        elif kind == 10:
            node, constants[k] = f"CumSum({v}, {k})", axis
        else:
            node = chance.choice([f"Softmax<axis={axis}>({v})", f"Tanh({v})"])
        nodes.append(f"v{step + 1} = {node}")
    return graph(", ".join(inputs), " ".join([*nodes, "y = Reshape(v3, flat)"]), ints(**constants))


def test_no_high_rank_is_left_in_generated_graphs(workspace):
    chance = random.Random(0)
    for _ in range(80):
        after = rewritten(workspace, high_rank_chain(chance), "lower-tensor-rank", tolerance=1e-5)
        shapes = [v.type.tensor_type.shape for v in onnx.shape_inference.infer_shapes(after).graph.value_info]
        assert max((len(shape.dim) for shape in shapes), default=0) <= 5


def test_a_structure_is_rewritten_as_its_model_is_and_no_weight_is_read(workspace):
    model = parse(
        graph("bool[3,4] x, float[600] z", "g = GatherND(x, i) y = Where(g, z, w)", "int64[1,2] i = {0,1}"), 20
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(600, np.float32), "w"))
    record = stored(workspace, model)
    (workspace.blobs.folder / record.weights[0].digest).unlink()
    step = rewrite(workspace, record, ALL)
    assert step.model.weights == record.weights
    structure = rewrite(workspace, Model(record.structure, (), record.structure), ALL)
    assert (structure.changes, structure.model.structure) == ({"gathernd-to-gather": 1}, step.model.structure)


def test_names_and_metadata_stay(workspace):
    model = parse('g (float[3] x) => (float[3] y, float[3] z) { [first] y = Softsign(x) ["first/Abs"] z = Dropout(x) }')
    model.metadata_props.add(key="author", value="someone")
    model.graph.node[0].metadata_props.add(key="winml.hierarchy.tag", value="/Net")
    after = whole(workspace, rewrite(workspace, stored(workspace, model), ALL).model)
    assert after.metadata_props == model.metadata_props
    assert [node.name for node in after.graph.node] == ["first/Abs_1", "first/Add", "first", "first/Abs"]
    assert [len(node.metadata_props) for node in after.graph.node] == [1, 1, 1, 0]
