"""The models in tests/cases get what their RIGHT lines say, and so do generated models of the same kinds."""

import random
import re

import onnx
import pytest
from models import CASES, case, parse, whole
from proving import compared, operators, optimized, weighted

from onnxfit.conf.capabilities import PRESETS

FUSED = {"Gelu", "FastGelu", "BiasGelu", "LayerNormalization", "SimplifiedLayerNormalization"}


def types(proto):
    return [node.op_type for node in proto.graph.node]


def tensors(proto):
    return {tensor.name: tensor for tensor in proto.graph.initializer}


def unfused(before, after):
    return FUSED.isdisjoint(types(after))


PROHIBITIONS = {
    "constant_fold_blowup": lambda before, after: after.ByteSize() < 2000,
    "duplicate_node_names": lambda before, after: len({node.name for node in after.graph.node}) == 3,
    "dynamic_shape_slice": lambda before, after: types(after).count("Slice") >= 2,
    "gelu_near_miss": unfused,
    "initializer_is_input": lambda before, after: all(
        tensors(after)[n] == tensors(before)[n] for n in ("gain", "offset")
    ),
    "ir3_weights_as_inputs": lambda before, after: after.ir_version >= 4 and len(after.graph.input) == 1,
    "isnan_guard_needed": lambda before, after: "IsNaN" in types(after),
    "layernorm_wrong_axis": unfused,
    "layernorm_wrong_power": unfused,
    "qdq_weights": lambda before, after: types(after) == types(before) and tensors(after) == tensors(before),
    "unknown_custom_domain": lambda before, after: after.graph.node[1] == before.graph.node[1],
}


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("name", sorted(path.stem for path in CASES.glob("*.onnxtxt")))
def test_a_case_keeps_its_interface_its_outputs_and_its_prohibition(workspace, name, preset):
    original, result = optimized(workspace, case(name), preset)
    before, after = whole(workspace, original), whole(workspace, result)
    onnx.checker.check_model(after)
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    assert compared(workspace, original, result).passed is (None if name == "unknown_custom_domain" else True)
    assert name not in PROHIBITIONS or PROHIBITIONS[name](before, after)


@pytest.mark.parametrize("preset", ["portable", "max"])
def test_true_patterns_become_one_standard_node(workspace, preset):
    [gelu] = whole(workspace, optimized(workspace, case("gelu_exact"), preset)[1]).graph.node
    assert (gelu.domain, gelu.op_type) == ("", "Gelu") and all(a.s == b"none" for a in gelu.attribute)
    [norm] = whole(workspace, optimized(workspace, case("layernorm_exact"), preset)[1]).graph.node
    assert norm.op_type == "LayerNormalization"
    assert onnx.helper.get_node_attr_value(norm, "epsilon") == pytest.approx(0.01)
    assert operators(workspace, optimized(workspace, case("unnamed_nodes"), preset)[1]).count("MatMul") == 0


# X is a block's input and Y its output. One of each [a|b] is drawn, so that many blocks just miss a pattern.
BLOCKS = [
    "A = Div(X, [root2|root2|three]) B = Erf(A) C = Add(B, [one|one|half]) D = Mul([X|X|x], C) Y = Mul(D, half)",
    """A = ReduceMean<axes=@>(X) B = Sub(X, A) C = Pow(B, [two|two|four]) D = ReduceMean<axes=@>(C) E = Add(D, [half|b])
    F = Sqrt(E) G = Div(B, F) H = Mul(G, [b|b|column|half]) Y = Add(H, [b|b|w|column])""",
    "A = Pow(X, [two|four]) B = ReduceMean<axes=@>(A) C = Add(B, half) D = Sqrt(C) E = Div([X|x], D) Y = Mul(E, [b|w])",
    "A = MatMul(X, w) B = Add(A, [b|column|w|x|half]) Y = [Relu|Tanh|Neg](B)",
    "A = Transpose<perm=[0,2,1]>(X) B = [Relu|Softmax|Neg](A) Y = Transpose<perm=[0,2,1]>(B)",
    "A = Mul(X, [one|half|b]) B = MatMul(A, [w|x]) Y = Div(B, [two|column])",
    "A = Add(X, [x|b|column]) Y = LayerNormalization<axis=[-1|1]>(A, b, b)",
    "A = Mul(X, [three|b]) B = Sigmoid(A) Y = Mul([X|x], B)",
    "A = Cast<to=[6|10|1]>(X) B = Cast<to=1>(A) Y = Identity(B)",
    "A = Relu(X) Y = Clip(A, [half|minus], [two|minus])",
]
CONSTANTS = {"root2": 2**0.5, "half": 0.5, "one": 1, "two": 2, "three": 3, "four": 4, "minus": -1}


def generated(seed):
    draw, body, last, inner = random.Random(seed), "", "x", []
    for number, block in enumerate(draw.choices(BLOCKS, k=4)):
        block = re.sub(r"\[([^][]*\|[^][]*)]", lambda match: draw.choice(match[1].split("|")), block)
        block = re.sub("@", lambda _: draw.choice(["[-1]", "[-1]", "[-1]", "[1]", "[1,2]"]), block)
        block = re.sub(r"\b[A-HY]\b", rf"\g<0>{number}", re.sub(r"\bX\b", last, block))
        body, last = f"{body} {block}", f"Y{number}"
        inner += [] if "Cast" in block else re.findall(r"([A-H]\d) =", block)
    shown, captured = draw.sample(inner * 2 or ["x", "x"], 2)
    branch = f"() => (float[?,?,?] r) {{ r = Neg({captured}) }}"
    constants = ", ".join(f"float {name} = {{{value}}}" for name, value in CONSTANTS.items())
    overridable = draw.choice(["", ", float one", ", float half", ", float two", ", float[4] b"])
    text = f"""g (float[{draw.choice("2n")},4,4] x, bool flag{overridable})
        => (float[?,4,4] {last}, float[?,?,?] {shown}, float[?,?,?] z) <{constants}>
        {{ {body} z = If(flag) <then_branch = a {branch}, else_branch = b {branch}> }}"""
    return weighted(parse(text), {"w": (4, 4), "b": (4,), "column": (4, 1)})


@pytest.mark.parametrize("seed", [*range(8), 145])
def test_generated_graphs_keep_their_outputs(workspace, seed):
    for preset in PRESETS:
        result = compared(workspace, *optimized(workspace, generated(seed), preset))
        assert result.passed, (preset, result.reason)
