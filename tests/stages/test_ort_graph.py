import re
import subprocess
import sys

import onnx
import pytest
from models import case, parse, saved, stored, whole
from proving import RMS_NORM, compared, operators, optimized, weighted

from onnxfit.conf import capabilities
from onnxfit.execution import machine
from onnxfit.stages.model.records import Model
from onnxfit.stages.optimize.levels import level
from onnxfit.stages.optimize.ort_graph import transformers
from onnxfit.stages.optimize.ort_graph.pipe import ort_graph
from onnxfit.stages.optimize.prepare import prepare
from onnxfit.stages.optimize.records import LEVELS
from onnxfit.stages.runtime import children

X = "g (float[4,4] x) => (float[4,4] y) "
IMAGE = "g (float[1,16,6,6] x) => (float[1,16,?,?] y) "
CONV = {"w": (16, 16, 3, 3), "b": (16,), "k": (16, 1, 1)}
INDICES = "<int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i4 = {4}, int64[1] far = {9223372036854775807}>"
QUANTIZED = "<float s = {0.05}, float t = {0.06}, uint8 z = {128}>"

# For each capability: a model, the operators that it must end with, and perhaps its opset.
EXAMPLES = {
    "constant-folding": (X + "{ t = Neg(w) y = Add(x, t) }", "Add"),
    "identity-elimination": (X + "{ t = Identity(x) y = Neg(t) }", "Neg"),
    "dropout-elimination": (X + "{ t = Dropout(x) y = Neg(t) }", "Neg"),
    "cast-elimination": (X + "{ t = Cast<to=1>(x) y = Neg(t) }", "Neg"),
    "noop-elimination": (X + "<float z = {0}> { a = Abs(x) t = Add(a, z) y = Neg(t) }", "Abs Neg"),
    "slice-elimination": (X + INDICES + "{ a = Abs(x) t = Slice(a, i0, far) y = Neg(t) }", "Abs Neg"),
    "expand-elimination": (X + INDICES + "{ a = Abs(x) t = Expand(a, i4) y = Neg(t) }", "Abs Neg"),
    "unsqueeze-elimination": (X + "{ t = Unsqueeze<axes=[0]>(b) y = Add(x, t) }", "Add", 11),
    "concat-slice-elimination": (
        X + INDICES + "{ n = Neg(x) c = Concat<axis=1>(x, n) y = Slice(c, i4, far, i1) }", "Identity Neg"),
    "common-subexpression-elimination": (X + "{ a = Neg(x) c = Neg(x) y = Mul(a, c) }", "Mul Neg"),
    "double-qdq-pairs-remover": (
        X + QUANTIZED + """{ a = QuantizeLinear(x, s, z) c = DequantizeLinear(a, s, z) d = QuantizeLinear(c, t, z)
        e = DequantizeLinear(d, t, z) y = Neg(e) }""", "DequantizeLinear Neg QuantizeLinear"),
    "reshape-fusion": (
        "g (float[n,4] x) => (float[n,2,2] y) <int64 z = {0}, int64[1] a = {0}, int64[2] t = {2, 2}>"
        "{ s = Shape(x) n = Gather(s, z) u = Unsqueeze(n, a) c = Concat<axis=0>(u, t) y = Reshape(x, c) }", "Reshape"),
    "layer-norm-fusion": (case("layernorm_exact"), "LayerNormalization"),
    "simplified-layer-norm-fusion": (RMS_NORM, "SimplifiedLayerNormalization"),
    "gelu-fusion": (case("gelu_exact"), "Gelu"),
    "fast-gelu-fusion": (
        X + """<float three = {3}, float c = {0.044715}, float r = {0.7978845608}, float one = {1}, float half = {0.5}>
        { p = Pow(x, three) q = Mul(p, c) a = Add(x, q) m = Mul(a, r) t = Tanh(m) s = Add(t, one) h = Mul(x, half)
        o = Mul(h, s) y = Neg(o) }""", "FastGelu Neg"),
    "quick-gelu-fusion": (X + "<float a = {1.702}> { m = Mul(x, a) s = Sigmoid(m) y = Mul(x, s) }", "QuickGelu"),
    "bias-gelu-fusion": (X + "{ h = Add(x, b) o = com.microsoft.Gelu(h) y = Neg(o) }", "BiasGelu Neg"),
    "gelu-approximation": (X + "{ y = com.microsoft.Gelu(x) }", "FastGelu"),
    "pad-fusion": (IMAGE + "<int64[8] p = {0,0,1,1,0,0,1,1}> { t = Pad(x, p) y = Conv(t, w) }", "Conv"),
    "conv-bn-fusion": (IMAGE + "{ c = Conv(x, w) y = BatchNormalization(c, b, b, b, b) }", "Conv"),
    "conv-mul-fusion": (IMAGE + "{ c = Conv(x, w) y = Mul(c, k) }", "Conv"),
    "conv-add-fusion": (IMAGE + "{ c = Conv(x, w) y = Add(c, k) }", "Conv"),
    "relu-clip-fusion": (X + "<float lo = {-1}, float hi = {1}> { r = Relu(x) y = Clip(r, lo, hi) }", "Clip"),
    "conv-activation-fusion": (IMAGE + "{ c = Conv(x, w) y = Relu(c) }", "FusedConv"),
    "matmul-bn-fusion": (X + "{ m = MatMul(x, w) y = BatchNormalization(m, b, b, b, b) }", "Gemm"),
    "matmul-add-fusion": (X + "{ m = MatMul(x, w) y = Add(m, b) }", "Gemm"),
    "gemm-transpose-fusion": (X + "{ t = Transpose<perm=[1,0]>(x) y = Gemm(t, w, b) }", "Gemm"),
    "gemm-sum-fusion": (X + "{ m = Gemm(x, w) y = Sum(m, x) }", "Gemm"),
    "gemm-activation-fusion": (X + "{ m = Gemm(x, w, b) y = Relu(m) }", "FusedGemm"),
    "transpose-optimizer": (X + "{ t = Transpose<perm=[1,0]>(x) r = Relu(t) y = Transpose<perm=[1,0]>(r) }", "Relu"),
    "matmul-transpose-fusion": (X + "{ t = Transpose<perm=[1,0]>(x) y = MatMul(t, w) }", "FusedMatMul"),
    "matmul-scale-fusion": (X + "<float s = {0.3}> { m = MatMul(x, w) y = Mul(m, s) }", "FusedMatMul"),
    "dynamic-quantize-matmul-fusion": (
        X + """<uint8[4,4] q = {1,2,3,4,5,6,7,8,9,8,7,6,5,4,3,2}, uint8 qz = {5}, float qs = {0.1}>
        { a, s, z = DynamicQuantizeLinear(x) i = MatMulInteger(a, q, z, qz) f = Cast<to=1>(i) t = Mul(s, qs)
        y = Mul(f, t) }""", "DynamicQuantizeMatMul"),
    "gather-slice-to-split-fusion": (
        "g (float[2,4] x) => (float[4] y) <int64 i = {0}, int64 j = {1}>"
        "{ n = Neg(x) a = Gather(n, i) c = Gather(n, j) y = Mul(a, c) }", "Mul Neg Split Squeeze Squeeze"),
    "gather-to-slice-fusion": (
        "g (float[4,4] x) => (float[2,4] y) <int64 i = {0}, int64 j = {2}, int64 one = {1}>"
        "{ r = Range(i, j, one) y = Gather(x, r) }", "Slice Unsqueeze Unsqueeze Unsqueeze"),
    "not-where-fusion": (X + "{ c = Less(x, w) n = Not(c) y = Where(n, x, w) }", "Less Where"),
    "div-mul-fusion": (X + "<float one = {1}> { d = Div(one, x) m = Mul(d, w) y = Neg(m) }", "Div Neg"),
    "nchwc-transformer": (IMAGE + "{ y = Conv(x, w) }", "Conv ReorderInput ReorderOutput"),
    "nhwc-transformer": (
        "g (uint8[1,2,3,3] x) => (uint8[1,2,3,3] y) <float s = {0.05}, uint8 z = {2}, uint8[2,2,1,1] q = {1,2,3,4}>"
        "{ y = QLinearConv(x, s, z, q, s, z, s, z) }", "QLinearConv Transpose Transpose"),
    "conv-add-activation-fusion": (
        IMAGE + "{ c = Conv<pads=[1,1,1,1]>(x, w, b) n = Neg(x) a = Add(c, n) y = Relu(a) }", "FusedConv Neg"),
}  # fmt: skip


def example(text, opset=17):
    if not isinstance(text, str):
        return text
    return weighted(parse(text, opset), CONV if text.startswith(IMAGE) else {"w": (4, 4), "b": (4,)})


@pytest.mark.parametrize("capability", capabilities.PIPES["ort_graph"], ids=lambda capability: capability.name)
def test_a_capability_acts_when_on_and_only_then(workspace, capability):
    text, expected, *opset = EXAMPLES[capability.name]
    model = prepare(workspace, stored(workspace, example(text, *opset)))
    step = ort_graph(workspace, model, (capability.name,))
    assert operators(workspace, step.model) == expected.split(), step.notes
    assert step.changes.keys() == {capability.name}
    assert compared(workspace, model, step.model).passed or not capability.exact
    if capability.portable:
        onnx.checker.check_model(whole(workspace, step.model), full_check=True)
    other = "gelu-approximation" if capability.name == "nhwc-transformer" else "nhwc-transformer"
    assert ort_graph(workspace, model, (other,)).model is model


def test_every_transformer_of_this_runtime_is_known():
    script = (
        "import onnxruntime as o, sys; s = o.SessionOptions(); s.log_severity_level = 0;"
        "o.InferenceSession(sys.argv[1], s, disabled_optimizers=set(sys.argv[2:]))"
    )
    command = [sys.executable, "-c", script, saved(X + "{ y = Relu(x) }"), *transformers.KNOWN]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    log = log.replace("\0", "")  # On Windows it has wide characters.
    lowering = {"EnsureUniqueDQForNodeUnit", "RemoveDuplicateCastTransformer", "CastFloat16Transformer"}
    assert set(re.findall(r"GraphTransformer (\w+) modified", log)) == lowering | {"MemcpyTransformer"}


@pytest.mark.parametrize("kind", ["float", "float16"])
def test_the_lowering_for_the_cpu_is_not_saved(workspace, kind):
    text = f"""g ({kind}[2,4] x) => ({kind}[2,4] y) {{
        s = Shape(x) r = Reshape(x, s) h = HardSwish(r) m = Mish(h) p = Softmax(m) i = Identity(p) y = Tanh(i) }}"""
    model = prepare(workspace, stored(workspace, text, 18))
    result = ort_graph(workspace, model, capabilities.of_pipe("ort_graph", capabilities.select("max", {}))).model
    assert set(operators(workspace, result)) - {"Identity"} == {"Reshape", "HardSwish", "Mish", "Softmax", "Tanh"}
    assert whole(workspace, result).opset_import == whole(workspace, model).opset_import


def test_metadata_and_untouched_weights_survive(workspace):
    text = "g (float[n,64] x) => (float[n,64] y) { m = MatMul(x, w) a = Add(m, b) y = Tanh(a) }"
    proto = weighted(parse(text), {"w": (64, 64), "b": (64,)})
    for holder in (proto, proto.graph, *proto.graph.node):
        holder.metadata_props.add(key="pkg.torch.onnx.name_scopes", value="layer")
    model = prepare(workspace, stored(workspace, proto))
    step = ort_graph(workspace, model, ("constant-folding", "matmul-add-fusion"))
    result = whole(workspace, step.model)
    assert step.changes == {"matmul-add-fusion": 1} and step.model.weights == model.weights != ()
    assert all(holder.metadata_props[0].value == "layer" for holder in (result, result.graph, *result.graph.node))
    assert (result.graph.input, result.graph.output) == (proto.graph.input, proto.graph.output)


def test_a_large_weight_is_folded_unless_that_makes_a_copy(workspace):
    text = "g (float[1,300] x) => (float[1,300] y) {{ t = Transpose(w) m = MatMul(x, t) y = MatMul(m, {}) }}"
    for second, expected in (("v", ["MatMul", "MatMul"]), ("w", ["MatMul", "MatMul", "Transpose"])):
        model = prepare(
            workspace, stored(workspace, weighted(parse(text.format(second)), {"w": (300, 300), "v": (300, 300)}))
        )
        for variant in (Model(model.structure, (), model.structure), model):
            result = ort_graph(workspace, variant, ("constant-folding",)).model
            assert operators(workspace, result) == expected
            assert compared(workspace, variant, result).passed


def test_many_small_results_do_not_add_up_to_bloat(workspace):
    body = " ".join(f"c{n} = ConstantOfShape<value=float[1] {{{n}}}>(s) a{n + 1} = Add(a{n}, c{n})" for n in range(20))
    model, result = optimized(workspace, f"g (float[1] a0) => (float[90,90] a20) <int64[2] s = {{90, 90}}> {{{body}}}")
    assert whole(workspace, result).ByteSize() < 2 * whole(workspace, model).ByteSize()


def test_weights_behind_a_cast_stay_narrow(workspace):
    text = X + "<int8[4] q = {1, 2, 3, 4}, float s = {0.1}> { c = Cast<to=1>(q) k = Mul(c, s) y = Mul(x, k) }"
    model, result = optimized(workspace, text)
    assert result == model


def test_a_tensor_stays_for_a_reader_that_lowering_removes(workspace):
    text = X + "<int64 k = {2}> { a = Abs(x) i = Identity(a) c = CastLike(k, i) y = Mul(i, c) }"
    model = prepare(workspace, stored(workspace, text))
    assert compared(workspace, model, ort_graph(workspace, model, ("identity-elimination",)).model).passed


def test_only_what_changed_is_counted(workspace):
    model = prepare(workspace, stored(workspace, example(IMAGE + "{ c = Conv(x, w) r = Relu(c) y = Conv(r, w) }")))
    assert ort_graph(workspace, model, ("conv-activation-fusion",)).changes == {"conv-activation-fusion": 1}


def test_the_result_is_the_same_in_every_process(workspace):
    results = set()
    for _ in range(2):
        children.stop_all()
        results.add(optimized(workspace, case("unnamed_nodes"), "max")[1])
    assert len(results) == 1


def test_stale_shapes_are_not_believed(workspace):
    text = "g (float[n,4] x) => (int64[2] y) <float[1,4] r> { r = Relu(x) y = Shape(r) }"
    assert "Shape" in operators(workspace, optimized(workspace, text)[1])


def test_an_if_with_a_known_condition_gives_way_to_its_branch(workspace):
    text = """g (float[4,4] x) => (float[4,4] y) <int64 n = {16}> { s = Identity(n) c = Equal(s, n) y = If(c) <
        then_branch = a () => (float[4,4] r) { t = Neg(x) r = HardSwish(t) },
        else_branch = b () => (float[4,4] r) { r = Abs(x) }> }"""
    model, result = optimized(workspace, text)
    assert operators(workspace, result) == ["HardSwish", "Neg"]
    assert compared(workspace, model, result).passed


def test_the_six_nodes_become_six_three_and_two(workspace):
    text = X + "{ c = Add(b, b) m = MatMul(x, w) a = Add(m, c) r = Relu(a) i = Identity(r) y = Mul(i, b) }"
    model = stored(workspace, example(text))
    assert [len(operators(workspace, level(workspace, model, name))) for name in LEVELS] == [6, 3, 2, 2]


def test_prepare_changes_only_what_it_must(workspace):
    model = prepare(workspace, stored(workspace, X + "{ [n] a = Neg(x) [n] b = Neg(a) [n_1] c = Neg(b) y = Neg(c) }"))
    assert [node.name for node in whole(workspace, model).graph.node] == ["n", "n_2", "n_1", "Neg_1"]
    assert prepare(workspace, model) is model


def test_the_cpu_is_named_by_its_features():
    assert set(machine.features().split()) & {"SSE2", "NEON", "ASIMD"}
