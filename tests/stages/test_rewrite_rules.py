import json
from pathlib import Path

import onnx
import pytest
from models import CASES, case, parse, stored, whole
from rewriting import assert_same, is_left_alone, op_types, placed, rewritten

from onnxfit.conf import capabilities, rewrites
from onnxfit.conf.capabilities.rewrite import CAPABILITIES, RULES
from onnxfit.stages.errors import BadInput
from onnxfit.stages.model.records import File
from onnxfit.stages.optimize.rewrite.pipe import PASSES, rewrite

NUMBERS = (
    "float r = {1.4142135}, float i = {0.70710678}, float one = {1}, float half = {0.5}, float two = {2}, "
    "float three = {3}, float k = {0.044715}, float c = {0.7978846}, float eps = {0.01}, int64[1] last = {-1}, "
    "float[4] gamma = {1, -2, 3, 4}, float[2] b = {4, 3}, float[4,2] w = {1, -2, 0.5, 3, 0.25, -1.5, 2, 1}, "
    "int64[6] six = {2, 2, 2, 2, 2, 2}"
)


def graph(body, inputs="float[n,3,4] x"):
    return f"g ({inputs}) => (y) <{NUMBERS}> {{ {body} }}"


ERF = "d = Div(x, r) e = Erf(d) s = Add(e, one)"
GELU = f"{ERF} m = Mul(x, s) y = Div(m, two)"
CUBIC = "p = Pow(x, three) q = Mul(p, k) a = Add(x, q) d = Mul(a, c)"
SPREAD = "v = ReduceMean(p, last) e = Add(v, eps) s = Sqrt(e)"
NORM = f"u = ReduceMean(x, last) d = Sub(x, u) p = {{}} {SPREAD} "
RMS = f"p = Pow(x, two) {SPREAD} j = Reciprocal(s) n = Mul(x, j) y = Mul(gamma, n)"
LINEAR = "m = MatMul(x, w) y = Add(m, b)"
SHUFFLE = "a = Reshape(x, six) t = Transpose<perm=[5,3,1,4,2,0]>(a) y = Reshape(t, last)"

# For each rule, a graph and the operators that it must then have.
EXAMPLES = {
    "gelu-singlegelu": (graph(GELU), "Gelu"),
    "gelu1-singlegelu": (graph(GELU), "Gelu"),
    "gelu2-singlegelu": (graph(f"{ERF} m = Mul(s, half) y = Mul(x, m)"), "Gelu"),
    "gelu3-singlegelu": (graph(f"{ERF} m = Mul(x, half) y = Mul(m, s)"), "Gelu"),
    "gelu4-singlegelu": (graph(GELU.replace("Div(x, r)", "Mul(x, i)")), "Gelu"),
    "gelutanh-singlegelu": (
        graph(GELU.replace("d = Div(x, r) e = Erf", f"{CUBIC} e = Tanh")),
        "Gelu",
    ),
    "gelu-standardgelu": (graph(GELU), "Div Erf Add Mul Mul"),
    "layernormalization-singlelayernorm": (graph(NORM.format("Pow(d, two)") + "y = Div(d, s)"), "LayerNormalization"),
    "layernormalizationpow-singlelayernorm": (
        graph(NORM.format("Pow(d, two)") + "n = Div(d, s) g = Mul(n, gamma) y = Add(g, gamma)"),
        "LayerNormalization",
    ),
    "layernormalizationmul-singlelayernorm": (
        graph(NORM.format("Mul(d, d)") + "n = Div(d, s) g = Mul(n, gamma) y = Add(g, x)"),
        "LayerNormalization Add",
    ),
    "rmsnormalization-singlermsnorm": (graph(RMS), "RMSNormalization"),
    "matmuladd-reshapegemm": (graph(LINEAR), "Reshape Gemm Shape Slice Concat Reshape"),
    "matmuladd-conv2d2d": (graph(LINEAR, "float[n,4] x"), "Transpose Reshape Reshape Conv Reshape"),
    "matmuladd-conv2d3d": (graph(LINEAR), "Transpose Reshape Transpose Reshape Conv Reshape Transpose"),
    "matmuladd-conv2d4d": (graph(LINEAR, "float[n,2,3,4] x"), "Transpose Reshape Transpose Conv Transpose"),
    "highdimrtr-lowdimrtr": (graph(SHUFFLE, "float[64] x"), "Reshape Transpose " * 3 + "Reshape"),
    "reciprocalmul-div": (graph(RMS), "Pow ReduceMean Add Sqrt Div Mul"),
    "attention-expandedattention": (
        graph("y = Attention(x, x, x)", "float[n,2,3,4] x"),
        "Mul Transpose Mul MatMul Softmax MatMul",
    ),
}  # fmt: skip


def test_the_registry_and_the_pipe_agree():
    assert {*PASSES, "avoid-compiler-faults"} == {capability.name for capability in CAPABILITIES}
    assert (
        set(EXAMPLES) == {rule.name for group in rewrites.groups() for rule in group.rules} == {r.name for r in RULES}
    )


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_rule(workspace, name):
    text, expected = EXAMPLES[name]
    assert op_types(rewritten(workspace, text, name, opset=23, tolerance=1e-5)) == expected.split()


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("gelu2-singlegelu", "gelu1-singlegelu"),
        ("gelu-singlegelu", "gelutanh-singlegelu"),
        ("layernormalizationmul-singlelayernorm", "layernormalizationpow-singlelayernorm"),
        ("matmuladd-conv2d2d", "matmuladd-conv2d3d"),
    ],
)
def test_a_rule_leaves_the_other_forms(workspace, name, other):
    assert is_left_alone(workspace, EXAMPLES[other][0], name)


@pytest.mark.parametrize(
    ("name", "text", "opset"),
    [
        ("gelu-standardgelu", graph(GELU, "float[3,4] x"), 17),
        ("reciprocalmul-div", graph(RMS, "float[1,3,4] x"), 18),
        ("highdimrtr-lowdimrtr", graph(SHUFFLE, "float[64] x"), 17),
        ("attention-expandedattention", graph("y = Attention(x, x, x, m)", "float[1,2,3,4] x, bool[3,3] m"), 23),
    ],
)
def test_rules_that_cure_do(workspace, name, text, opset):
    assert placed(parse(text, opset)) != (1, [])
    assert placed(rewritten(workspace, text, name, opset=opset)) == (1, [])


def test_no_operator_is_emitted_that_the_opset_lacks(workspace):
    assert is_left_alone(workspace, graph(GELU), "gelu-singlegelu", opset=19)
    old = case("layernorm_exact")
    old.opset_import[0].version = 16
    assert is_left_alone(workspace, old, "layernormalization-singlelayernorm")


def test_a_match_may_start_where_another_ends(workspace):
    second = "d2 = Div(y1, r) e2 = Erf(d2) s2 = Add(e2, one) m2 = Mul(y1, s2) y = Mul(m2, half)"
    assert (
        op_types(rewritten(workspace, graph(f"{GELU.replace('y =', 'y1 =')} {second}"), "gelu-singlegelu"))
        == ["Gelu"] * 2
    )


def test_bodies_and_functions_are_rewritten(workspace):
    constants = (
        "r = Constant<value_float=1.4142135>() one = Constant<value_float=1.0>() two = Constant<value_float=2.0>()"
    )
    text = f"""<ir_version: 10, opset_import: ["" : 20, "local" : 1]>
    g (float[4] x, bool flag) => (float[4] z) <float r = {{1.4142135}}, float one = {{1}}, float two = {{2}}> {{
        z = If(flag) <then_branch = a () => (float[4] y) {{ {GELU} }},
                      else_branch = b () => (float[4] w) {{ f = local.F(x) w = Softsign(x) }}>
    }}
    <domain: "local", opset_import: ["" : 20]> F (x) => (y) {{ {constants} {GELU} }}"""
    after = rewritten(workspace, text, "gelu-singlegelu", "expand-elementwise")
    branches = [[node.op_type for node in attribute.g.node] for attribute in after.graph.node[0].attribute]
    assert branches == [["Gelu"], ["F", "Abs", "Constant", "Add", "Div"]]
    assert ([node.op_type for node in after.functions[0].node], len(after.graph.initializer)) == (["Gelu"], 0)


@pytest.mark.parametrize("preset", ["portable", "max"])
@pytest.mark.parametrize("name", sorted(path.stem for path in CASES.iterdir()))
def test_presets_fuse_the_true_cases_and_no_others(workspace, preset, name):
    chosen = capabilities.of_pipe("rewrite", capabilities.select(preset, {}))
    if fused := {"gelu_exact": "Gelu", "layernorm_exact": "LayerNormalization"}.get(name):
        assert op_types(rewritten(workspace, case(name), *chosen)) == [fused]
    else:
        assert is_left_alone(workspace, case(name), *chosen)


@pytest.mark.parametrize(
    ("inputs", "node"),
    [
        ("float[n,4,s,8] q, float[n,2,s,8] k", "y = Attention<is_causal=1, softcap=2.0, scale=0.3>(q, k, k)"),
        ("float[2,3,16] q, float[2,5,8] k, bool[3,5] m", "y = Attention<q_num_heads=4, kv_num_heads=2>(q, k, k, m)"),
        ("float[2,2,3,8] q, bool[2,1,3,3] m", "y = Attention<is_causal=1>(q, q, q, m)"),
        ("float[1,2,3,8] q, float[1,2,4,8] p, float[3,7] m", "a, y, v = Attention<is_causal=1>(q, q, q, m, p, p)"),
    ],
)
def test_attention_is_expanded(workspace, inputs, node):
    text = f"g ({inputs}) => (y{', a, v' if node.startswith('a,') else ''}) {{ {node} }}"
    assert "Attention" not in op_types(rewritten(workspace, text, "attention-expandedattention", opset=23))


@pytest.mark.parametrize(
    ("name", "bias", "body", "fused", "attributes"),
    [
        ("bias-softmax-fusion", "2,1,1,4", "a = Add(x, z) y = Softmax(a)", "BiasSoftmax",
         {"axis": 3, "is_inner_broadcast": 1}),
        ("bias-softmax-fusion", "3,4", "a = Add(z, x) y = Softmax(a)", "BiasSoftmax",
         {"axis": 3, "is_inner_broadcast": 0}),
        ("bias-softmax-fusion", "2,1,3,4", "a = Add(x, z) y = Softmax(a)", None, None),
        ("bias-softmax-fusion", "4", "a = Add(x, z) y = Softmax<axis=1>(a)", None, None),
        ("bias-dropout-fusion", "4", "a = Add(z, x) y = Dropout<seed=7>(a)", "BiasDropout", {"seed": 7}),
        ("bias-dropout-fusion", "3,1", "a = Add(z, x) y = Dropout(a)", None, None),
        ("matmul-activation-fusion", "4,4", "a = MatMul(x, z) y = Softmax(a)", "FusedMatMulActivation",
         {"activation": b"Softmax", "activation_axis": -1}),
        ("matmul-activation-fusion", "4,4", "a = MatMul(x, z) s = Softmax(a) y = Add(a, s)", None, None),
    ],
)  # fmt: skip
def test_fusions_for_gpus(workspace, name, bias, body, fused, attributes):
    text = f'<ir_version: 10, opset_import: ["" : 17]> g (float[2,2,3,4] x, float[{bias}] z) => (y) {{ {body} }}'
    if fused is None:
        assert is_left_alone(workspace, text, name)
        return
    after = rewritten(workspace, text, name, tolerance=None)
    (node,) = after.graph.node
    assert (node.domain, node.op_type, node.input) == (after.opset_import[1].domain, fused, ["x", "z"])
    assert {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute} == attributes


def rule_file(source, target, **more):
    rule = {"name": "mine", "source": source, "target": target, **more}
    return written(json.dumps({"version": 1, "groups": [{"name": "own", "rules": [rule]}]}, indent=1))


def written(text):
    """As Windows editors write it."""
    Path("rules.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return File(Path("rules.json"), "", "")


LEAK = "(x) => (y) <float one = {1}> { a = LeakyRelu<alpha: float = @slope>(x) b = Softmax(a) y = Mul(b, one) }"
UNLEAK = [
    "(x) => (y) <float zero = {0}> {",
    "a = LeakyRelu<alpha: float = @slope>(x)",
    "b = Add(a, zero) y = Softmax(b) }",
]
LEAKY = "a = LeakyRelu<alpha=0.3>(x) s = Softmax<axis=-1>(a) y = Mul(one, s)"


def test_a_user_writes_a_new_rule(workspace):
    after = rewritten(workspace, graph(LEAKY), rules=rule_file(LEAK, UNLEAK))
    assert op_types(after) == ["LeakyRelu", "Add", "Softmax"]


@pytest.mark.parametrize(
    "text",
    [
        graph(LEAKY.replace("axis=-1", "axis=1")),
        graph(LEAKY.replace("one", "two")),
        graph(LEAKY).replace("(y)", "(y, a)"),
        graph(LEAKY).replace("float one", "float[1,1,1,1] one"),
        graph(LEAKY, "float[4] x, float one"),
    ],
)
def test_a_users_rule_matches_nothing_but_its_source(workspace, text):
    assert is_left_alone(workspace, text, rules=rule_file(LEAK, UNLEAK))


def test_a_name_that_is_used_twice_is_one_value(workspace):
    rules = rule_file("(x) => (y) { y = Add(x, x) }", "(x) => (y) <float two = {2}> { y = Mul(x, two) }")
    text = "g (float16[3] x, float16[3] z) => (y) { a = Add(x, z) y = Add(a, a) }"
    after = rewritten(workspace, text, rules=rules, tolerance=2e-3)
    assert (op_types(after), after.graph.initializer[0].data_type) == (["Add", "Mul"], onnx.TensorProto.FLOAT16)


def test_a_users_rule_can_start_from_the_catalog(workspace):
    target = "(x, scale) => (y) { y = RMSNormalization<axis: int = @axis, epsilon: float = @epsilon>(x, scale) }"
    after = rewritten(workspace, graph(RMS), opset=23, rules=rule_file({"pattern": "rms_norm"}, target))
    assert op_types(after) == ["RMSNormalization"]
    assert is_left_alone(workspace, graph(RMS), rules=rule_file({"pattern": "rms_norm"}, "(x) => (y) { y = Neg(x) }"))


def test_the_rule_in_the_manual_works(workspace):
    manual = Path(__file__).parents[2].joinpath("docs", "rewrites.md").read_text(encoding="utf-8")
    rules = written(manual.split("```json")[1].split("```")[0])
    assert op_types(rewritten(workspace, graph("s = Sigmoid(x) y = Mul(s, x)"), opset=24, rules=rules)) == ["Swish"]


SAME = "(x) => (y) { y = Relu(x) }"


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ("", "not a file of rewrite rules"),
        ('{"version": 2, "groups": []}', r"\$.version"),
        ('{"version": 1, "groups": [], "grops": []}', "grops"),
        (({"pattern": "gleu"}, SAME), "rule mine: gleu is no pattern; there are gelu"),
        (({"pattern": "gelu", "forms": ["fast"]}, SAME), "fast is no form of gelu"),
        (({"pattern": "gelu"}, {"builder": "magic"}), "magic is no builder"),
        ((SAME, {"builder": "reshapegemm"}), "needs the pattern matmul_add"),
        (("(x) => (y) { y = Relu(x }", SAME), "source is not in ONNX's text syntax"),
        ((SAME, "(x) => (y) { y = Rleu(x) }"), "Rleu, which is not an ONNX operator"),
        ((SAME, "(x) => (y) { y = Add(x, z) }"), "reads z"),
        ((SAME, "(z) => (y) { y = Relu(z) }"), "z is no name in the source"),
        ((SAME, "(x) => (y) { y = Elu<alpha: float = @a>(x) }"), "@a is no name"),
        ((SAME, "(x) => (y) { z = Relu(x) }"), "does not compute its output"),
        ((SAME, "(x) => (y) <float[2] k = {1}> { y = Add(x, k) }"), "do not fit its shape"),
        ((SAME, "(x) => (y) { y = Relu<alpha=1.0>(x) }"), "in no opset"),
        (("(x) => (y) { a = Neg(x) y = Relu(x) }", SAME), "computes a but does not use it"),
        (("(x) => (x) { }", SAME), "must end in a standard operator"),
    ],
)
def test_a_bad_rule_file_is_explained_in_one_line(workspace, rules, cause):
    file = written(rules) if isinstance(rules, str) else rule_file(*rules)
    with pytest.raises(BadInput, match=cause) as raised:
        rewrite(workspace, stored(workspace, case("gelu_exact")), (), file)
    assert "\n" not in str(raised.value)


def test_unnamed_nodes_are_rewritten_one_by_one(workspace):
    step = rewrite(workspace, stored(workspace, case("unnamed_nodes")), ("matmuladd-reshapegemm",))
    assert step.changes == {"matmuladd-reshapegemm": 2}
    assert_same(case("unnamed_nodes"), whole(workspace, step.model))
