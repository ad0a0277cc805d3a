"""Models as they arrive: in float16, with loops, or with weights in blocks. And the rotation of a stream."""

import copy

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from models import parse, stored, whole
from proving import weighted
from rewriting import assert_same, is_left_alone, op_types, placed, rewritten

from onnxfit.stages.model.graphs import has_stand_ins, read
from onnxfit.stages.model.records import Model
from onnxfit.stages.optimize.rewrite.pipe import rewrite
from onnxfit.stages.optimize.widen import widen
from onnxfit.stages.quantize.inventory import inventory

STEP = "b (int64 i, bool c, float[2,8] h) => (bool d, float[2,8] n, float[2,8] e) <float[8] v = {1,2,3,4,5,6,7,8}>"
CELL = "f = Cast<to=1>(i) m = MatMul(h, w) s = Add(m, f) n = Tanh(s) e = Mul(n, v)"
LOOP = """g (float[2,8] x, bool flag) => (float[2,8] y, float[?,2,8] all) <int64 trips = {{{}}}, bool yes = {{1}}> {{
    y, all = Loop(trips, {}, x) <body = """


def loop(trips=3, start="yes", goes_on="Identity(c)"):
    text = f"{LOOP.format(trips, start)}{STEP} {{ d = {goes_on} {CELL} }}> }}"
    model = parse(text, 21)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(8, dtype=np.float32)[::-1] / 2, "w"))
    return model


@pytest.mark.parametrize("settings", [{}, {"start": '""'}, {"goes_on": "Constant<value=bool {1}>()"}, {"trips": 1}])
def test_a_loop_of_fixed_trips_is_unrolled_and_shares_its_weights(workspace, settings):
    after = rewritten(workspace, loop(**settings), "unroll-loops")
    assert op_types(after).count("MatMul") == settings.get("trips", 3)
    assert {node.input[1] for node in after.graph.node if node.op_type == "MatMul"} == {"w"}


@pytest.mark.parametrize("settings", [{"start": "flag"}, {"goes_on": "Less(i, trips)"}, {"trips": 65}, {"trips": 0}])
def test_a_loop_that_may_end_early_or_is_long_stays(workspace, settings):
    assert is_left_alone(workspace, loop(**settings), "unroll-loops")


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ("", "3,3"),
        (", scan_input_axes=[1], scan_input_directions=[1]", "3,3"),
        (", scan_output_axes=[-1], scan_output_directions=[1]", "3,3"),
    ],
)
def test_a_scan_is_unrolled_along_its_axes(workspace, settings, shape):
    text = f"""g (float[3] start, float[3,3] x) => (float[3] last, float[{shape}] all) {{
        last, all = Scan(start, x) <num_scan_inputs=1{settings},
            body = b (float[3] s, float[3] e) => (float[3] t, float[3] o) {{
                p = Tanh(s) t = Add(p, e) o = Neg(t) }}> }}"""
    assert "Scan" not in op_types(rewritten(workspace, text, "unroll-loops"))


def blocked(node, dtype="int4", has_zero_points=False, shape=(96, 40), axis=0, given="1,4,96", block_size=32):
    text = f"""g (float[{given}] x) => (y) {{
        w = DequantizeLinear<axis={axis}, block_size={block_size}>(q, s{", z" * has_zero_points}) y = {node} }}"""
    model, random, kind = weighted(parse(text, 21), {"b": (40,)}), np.random.default_rng(0), ir.DataType[dtype.upper()]
    blocks = [-(-size // block_size) if place == axis else size for place, size in enumerate(shape)]
    constants = {"q": random.integers(kind.min, kind.max + 1, shape).astype(kind.numpy())}
    constants["s"] = np.float32(random.uniform(0.1, 0.3, blocks) / kind.max)
    if has_zero_points:
        constants["z"] = random.integers(kind.min, kind.max + 1, blocks).astype(kind.numpy())
    model.graph.initializer.extend(onnx.numpy_helper.from_array(each, name) for name, each in constants.items())
    return onnx.shape_inference.infer_shapes(model)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("dtype", ["int4", "uint4", "int8", "uint8"])
def test_blocked_weights_are_packed_as_they_are(workspace, dtype, has_zero_points):
    after = rewritten(
        workspace, blocked("MatMul(x, w)", dtype, has_zero_points), "pack-blocked-weights", tolerance=1e-4
    )
    assert op_types(after) == ["MatMulNBits"]
    bits = ir.DataType[dtype.upper()].bitwidth
    assert inventory(workspace, stored(workspace, after).structure) == {f"uint{bits}": 96 * 40 * bits // 8}


def test_a_blocked_gemm_is_packed_and_then_whole(workspace):
    model = blocked("Gemm<transB=1>(x, w, b)", "uint4", True, (40, 96), 1, "4,96")
    assert placed(model) == (1, ["DequantizeLinear"])
    assert placed(rewritten(workspace, model, "pack-blocked-weights", tolerance=1e-4)) == (1, [])


def test_a_packed_product_gets_rank_3_and_an_add(workspace):
    model = rewritten(workspace, blocked("MatMul(x, w)"), "pack-blocked-weights", tolerance=None)
    model.graph.node[0].input.extend(["", "", "b"])
    for value in (*model.graph.input, *model.graph.output):
        del value.type.tensor_type.shape.dim[0]
    after = rewritten(workspace, weighted(model, {"b": (40,)}), "simplify-matmulnbits", tolerance=1e-4)
    assert op_types(after) == ["Reshape", "MatMulNBits", "Reshape", "Add"]


def test_blocks_that_cannot_be_packed_become_floats(workspace):
    model = blocked("MatMul(x, w)", "uint4", True, block_size=40)
    assert is_left_alone(workspace, copy.deepcopy(model), "pack-blocked-weights")
    assert op_types(rewritten(workspace, model, "dequantize-blocked-weights", tolerance=1e-4)) == ["MatMul"]


def test_a_float16_model_is_widened_inside_its_interface(workspace):
    text = """g (float16[2,8] x, bool flag) => (float16[2,8] y, float16[2,8] m) <float16 two = {16384}> {
        m = Mul(x, two) wide = Cast<to=1>(m) t = Tanh(wide) h = Cast<to=10>(t)
        y = If(flag) <then_branch = a () => (float16[2,8] p) { k = Constant<value=float16 {15360}>() p = Add(h, k) },
                      else_branch = b () => (float16[2,8] q) { q = Neg(m) }> }"""
    before = parse(text, 21)
    after = whole(workspace, widen(workspace, stored(workspace, text, 21)).model)
    assert_same(before, after, 2e-3)
    inner = onnx.shape_inference.infer_shapes(after).graph.value_info
    assert {each.type.tensor_type.elem_type for each in inner} == {onnx.TensorProto.FLOAT}
    record = stored(workspace, "g (float[2] x) => (float[2] y) { y = Neg(x) }")
    assert widen(workspace, record).model is record


DECODER = """g (int64[1,6] ids) => (float[1,6,48] logits{more}) <float root = {{5}}> {{
    e = Gather(table, ids) h = Mul(e, root) n = RMSNormalization(h, g1) u = MatMul(n, up) r = {inner}
    d = MatMul(r, down) b = Add(d, bias) s = Add(h, b) m = RMSNormalization(s, g2) t = Transpose(table)
    logits = MatMul(m, t) }}"""
DECODER_WEIGHTS = {"table": (48, 24), "g1": (24,), "g2": (24,), "bias": (24,), "up": (24, 24), "down": (24, 24)}


def decoder(more="", inner="Relu(u)"):
    return weighted(parse(DECODER.format(more=more, inner=inner), 23), DECODER_WEIGHTS)


def test_a_rotation_spreads_a_loud_channel_and_keeps_the_outputs(workspace):
    model = decoder()
    table = onnx.numpy_helper.to_array(model.graph.initializer[1]) * np.float32([40, *[1] * 23])
    model.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(table, "table"))
    after = rewritten(workspace, model, "rotate-residual-stream", tolerance=1e-3)
    (rotated,) = (onnx.numpy_helper.to_array(each) for each in after.graph.initializer if each.name == "table_rotated")
    assert np.abs(rotated).max() < np.abs(table).max() / 3


@pytest.mark.parametrize("settings", [{"more": ", s"}, {"more": ", m"}, {"inner": "Mul(u, h)"}, {"inner": "Add(u, n)"}])
def test_a_stream_that_something_else_reads_is_not_rotated(workspace, settings):
    assert is_left_alone(workspace, decoder(**settings), "rotate-residual-stream")


def test_on_a_structure_the_new_weights_are_stand_ins_too(workspace):
    structure = stored(workspace, decoder()).structure
    result = rewrite(workspace, Model(structure, (), structure), ("rotate-residual-stream",)).model
    assert result.weights == () and has_stand_ins(read(workspace, result.graph))
