import itertools

import onnx_ir as ir
import pytest
from models import case, parse, stored

from onnxfit.stages.model import graphs
from onnxfit.stages.model.mend import raise_to_ir4
from onnxfit.stages.patterns.catalog import KINDS, find, with_near_misses

NUMBERS = (
    "float r = {1.4142135}, float i = {0.70710678}, float one = {1}, float half = {0.5}, float two = {2}, "
    "float three = {3}, float k = {0.044715}, float c = {0.7978846}, float eps = {0.01}, "
    "float[4] gamma = {1, 2, 3, 4}, float[4] beta = {4, 3, 2, 1}, float[4,4] w = {" + "1," * 15 + "1}"
)


def model(body, inputs="float[2,4,4] x", opset=17, numbers=NUMBERS):
    return ir.from_proto(parse(f"g ({inputs}) => (y) <{numbers}> {{ {body} }}", opset))


def near_misses(graph):
    return [match for match in with_near_misses(graph) if match.reason]


def found(graph):
    matches = find(graph)
    for match in matches:
        assert match.form in KINDS[match.kind].forms
        assert {*match.values, *(f"@{name}" for name in match.numbers)} <= set(KINDS[match.kind].names)
    return [(match.kind, match.form, len(match.nodes)) for match in matches]


ENDS = {
    "halved_last": ("m = Mul(x, s) y = Mul(m, half)", "m = Mul(s, x) y = Div(m, two)"),
    "halved_gate": ("m = Mul(s, half) y = Mul(x, m)", "m = Mul(half, s) y = Mul(m, x)"),
    "halved_input": ("m = Mul(x, half) y = Mul(m, s)", "m = Mul(half, x) y = Mul(s, m)"),
}


@pytest.mark.parametrize(("form", "end"), [(form, end) for form, ends in ENDS.items() for end in ends])
def test_gelu_in_each_order(form, end):
    assert found(model(f"d = Div(x, r) e = Erf(d) s = Add(e, one) {end}")) == [("gelu", form, 5)]
    assert found(model(f"d = Mul(i, x) e = Erf(d) s = Add(one, e) {end}")) == [("gelu", "reciprocal", 5)]


@pytest.mark.parametrize(
    "inner",
    [
        "p = Pow(x, three) q = Mul(p, k) a = Add(x, q) d = Mul(a, c)",
        "p = Mul(x, k) q = Mul(p, x) a = Add(q, one) b = Mul(x, c) d = Mul(b, a)",
    ],
)
def test_the_tanh_form_is_its_own(inner):
    assert found(model(f"{inner} e = Tanh(d) s = Add(e, one) m = Mul(x, half) y = Mul(m, s)"))[0][:2] == (
        "gelu",
        "tanh",
    )


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("d = Div(x, two) e = Erf(d) s = Add(e, one) m = Mul(x, s) y = Mul(m, half)", "inside Erf is 0.5"),
        ("d = Div(x, r) e = Erf(d) s = Add(e, two) m = Mul(x, s) y = Mul(m, half)", "added to Erf is 2"),
        ("d = Div(x, r) e = Erf(d) s = Add(e, one) m = Mul(x, s) y = Div(m, half)", "outer factor is 2"),
        ("d = Div(x, r) e = Tanh(d) s = Add(e, one) m = Mul(x, s) y = Mul(m, half)", "inside Tanh"),
    ],
)
def test_a_gelu_with_a_wrong_number_is_a_near_miss(body, reason):
    (miss,) = near_misses(model(body))
    assert (miss.kind, len(miss.nodes), find(model(body))) == ("gelu", 5, [])
    assert reason in miss.reason


GELU = "d = Div(x, r) e = Erf(d) s = Add(e, one) m = Mul(x, s) y = Mul(m, half)"


def test_a_constant_that_adds_dimensions_is_no_scalar():
    assert not find(model(GELU, "float[4] x", numbers=NUMBERS.replace("float half", "float[1,1] half")))


def test_a_default_that_callers_can_override_is_no_constant_except_in_ir_3():
    graph = model(GELU, "float[4] x, float half")
    assert not find(graph)
    graph.ir_version = 3
    raise_to_ir4(proto := ir.to_proto(graph))
    assert find(ir.from_proto(proto))


def test_constants_may_be_nodes_behind_identity_or_cast():
    nodes = "a = Constant<value_float=1.4142135>() r = Identity(a) b = Constant<value_int=1>() one = Cast<to=1>(b)"
    assert found(model(f"{nodes} {GELU}", numbers="float half = {0.5}")) == [("gelu", "halved_last", 5)]


def test_rounding_is_judged_by_the_type():
    half = "float16 r = {15784}, float16 one = {15360}, float16 half = {14336}"
    assert find(model(GELU, "float16[4] x", numbers=half))
    assert not find(model(GELU, numbers=NUMBERS.replace("1.4142135", "1.4140625")))


SQUARES = {"pow": "p = Pow({0}, two)", "mul": "p = Mul({0}, {0})"}
DIVISIONS = ("n = Div({0}, s)", "j = Reciprocal(s) n = Mul({0}, j)", "j = Div(one, s) n = Mul(j, {0})")
SPREAD = "v = ReduceMean<axes=[2]>(p) e = Add(v, eps) s = Sqrt(e)"


@pytest.mark.parametrize(("form", "division"), [*itertools.product(SQUARES, DIVISIONS)])
def test_norms(form, division):
    body = f"{SQUARES[form]} {SPREAD} {division} g = Mul(gamma, n) y = Add(g, beta)"
    (layer,) = find(model("u = ReduceMean<axes=[-1]>(x) d = Sub(x, u) " + body.format("d")))
    (rms,) = find(model(body.format("x")))
    assert (layer.kind, layer.form, list(layer.values)) == ("layer_norm", form, ["x", "scale", "bias"])
    assert (rms.kind, rms.form, rms.output.name) == ("rms_norm", form, "g")
    assert layer.numbers == rms.numbers == {"epsilon": pytest.approx(0.01), "axis": -1}


def test_a_mean_that_drops_its_axis_is_a_near_miss():
    body = "p = Pow(x, two) v = ReduceMean<axes=[-1], keepdims=0>(p) e = Add(v, eps) s = Sqrt(e) y = Div(x, s)"
    assert [miss.kind for miss in near_misses(model(body, "float[4,4] x"))] == ["rms_norm"]


def test_attention():
    body = "a = MatMul(x, x) b = Mul(a, half) m = Add(b, beta) p = Softmax<axis={}>(m) n = IsNaN(p) "
    body += "g = Where(n, eps, p) y = MatMul(g, x)"
    (match,) = find(model(body.format(-1)))
    assert (match.form, len(match.nodes), match.values["mask"].name) == ("decomposed", 7, "beta")
    assert match.numbers == {"scale": 0.5}
    assert "axis 1" in near_misses(model(body.format(1)))[0].reason
    assert found(model("y = Attention(x, x, x)", opset=23)) == [("attention", "single", 1)]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("m = MatMul(x, w) y = Add(beta, m)", [("matmul_add", "constant", 2)]),
        ("m = MatMul(x, w) y = Add(m, x)", []),
        ("m = Conv(x, x) y = BatchNormalization(m, gamma, beta, beta, gamma)", [("conv_bn", "inference", 2)]),
        ("a = Reshape(x, x) b = Transpose<perm=[0,1,3,2,4,5]>(a) y = Reshape(b, x)", [("reshape_transpose_reshape", "high_rank", 3)]),  # noqa: E501
        ("a = Reshape(x, x) b = Transpose<perm=[0,1,3,2,4]>(a) y = Reshape(b, x)", []),
        ("a = DequantizeLinear(x, eps) b = Relu(a) y = QuantizeLinear(b, eps)", [("qdq", "group", 3)]),
        (GELU.replace("Erf", "com.microsoft.Erf"), []),
    ],
)  # fmt: skip
def test_short_chains(body, expected):
    assert found(model(body)) == expected


@pytest.mark.parametrize("name", ["output_inside_pattern", "subgraph_capture"])
def test_what_is_read_from_outside_cannot_be_inside_a_match(name):
    assert find(ir.from_proto(case(name))) == near_misses(ir.from_proto(case(name))) == []


@pytest.mark.parametrize("name", ["gelu_near_miss", "layernorm_wrong_axis", "layernorm_wrong_power"])
def test_near_miss_cases(name):
    graph = ir.from_proto(case(name))
    assert (find(graph), len(near_misses(graph))) == ([], 1)


def test_bodies_and_functions_are_searched():
    constants = (
        "r = Constant<value_float=1.4142135>() one = Constant<value_float=1.0>() half = Constant<value_float=0.5>()"
    )
    text = f"""<ir_version: 10, opset_import: ["" : 17, "local" : 1]>
    g (float[4] x, bool flag) => (z) {{
        z = If(flag) <then_branch = a () => (y) {{ {constants} {GELU} }},
                      else_branch = b () => (w) {{ w = local.F(x) }}>
    }}
    <domain: "local", opset_import: ["" : 17]> F (x) => (y) {{ {constants} {GELU} }}"""
    assert len(find(ir.from_proto(parse(text)), ["gelu"])) == 2


def test_a_structure_has_the_matches_of_its_model(workspace):
    structure = graphs.read(workspace, stored(workspace, case("layernorm_exact")).structure)
    assert found(structure) == [("layer_norm", "pow", 9)]
