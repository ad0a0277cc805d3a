"""Leaving equal layers out changes no answer."""

import random

import pytest
from command import onnxfit
from models import parse, saved
from proving import weighted

from onnxfit.stages.model import layers
from onnxfit.stages.runtime import client

# Each makes {y} of {x}. {n} sets its other names apart, {r} is an earlier value, and all layers read `shared`.
STEPS = [
    "m{n} = MatMul({x}, w{n}) {y} = Add(m{n}, b{n})",
    "{y} = Add({x}, {r})",
    "{y} = Mul({x}, shared)",
    "t{n} = Tanh(shared) {y} = Add({x}, t{n})",
    "{y} = Relu({x})",
    "{y} = Identity({x})",
    "{y} = Erf({x})",
    "{y} = Acos({x})",
    "{y} = Transpose<perm=[0,2,1]>({x})",
    "c{n} = Constant<value = float {{-3e38}}>() {y} = Max({x}, c{n})",
    "{y} = Add({x}, past{n}) present{n} = Neg({y})",
    "q{n} = QuantizeLinear({x}, half) d{n} = DequantizeLinear(q{n}, half) {y} = Sigmoid(d{n})",
    "d{n} = Div({x}, root) e{n} = Erf(d{n}) a{n} = Add(e{n}, one) m{n} = Mul({x}, a{n}) {y} = Mul(m{n}, half)",
    """p{n} = Pow({x}, two) m{n} = ReduceMean<axes=[-1]>(p{n}) a{n} = Add(m{n}, half) s{n} = Sqrt(a{n})
       i{n} = Reciprocal(s{n}) d{n} = Mul({x}, i{n}) {y} = Mul(b{n}, d{n})""",
    "u{n} = Reshape({x}, six) v{n} = Softplus(u{n}) {y} = Reshape(v{n}, three)",
]
SHAPED = "s{n} = Shape({r}) {y} = Reshape({x}, s{n})"
CONSTANTS = """float one = {1}, float two = {2}, float half = {0.5}, float root = {1.4142135},
    int64[6] six = {1, 2, 2, 1, 2, 2}, int64[3] three = {1, 4, 4}"""


def layered(chance, edits=0):
    """One or two towers of equal layers, side by side or one on the other. An edit changes one step of one layer."""
    nodes, ends, count = ["shared = Abs(x)"], ["x"], 0
    for _ in range(chance.choice([1, 1, 2])):
        layer, values = chance.choices(STEPS, k=chance.randint(8, 20)), [chance.choice(ends)] * 3
        steps = (layer + [SHAPED] * (chance.random() < 0.2)) * chance.randint(14, 30)
        for _ in range(edits):
            steps[chance.randrange(len(steps))] = chance.choice(STEPS)
        for step in steps:
            nodes.append(step.format(x=values[-1], r=values[-3], y=f"y{count}", n=count))
            values.append(f"y{count}")
            count += 1
        ends.append(values[-1])
    text = " ".join([*nodes, f"y = Sum({', '.join(ends)})"])
    own = [number for number in range(count) if f"past{number})" in text]
    inputs, outputs = ("".join(f", float[1,4,4] {name}{number}" for number in own) for name in ("past", "present"))
    model = parse(f"g (float[1,4,4] x{inputs}) => (float[1,4,4] y{outputs}) <{CONSTANTS}> {{ {text} }}")
    read = {name for node in model.graph.node for name in node.input}
    shapes = {f"{kind}{n}": shape for n in range(count) for kind, shape in (("w", [4, 4]), ("b", [4]))}
    return weighted(model, {name: shape for name, shape in shapes.items() if name in read})


@pytest.mark.parametrize("seeds", [[1], pytest.param(range(3), marks=pytest.mark.slow)])
def test_analysis_is_that_of_the_whole_graph(monkeypatch, seeds):
    for seed in seeds:
        saved(layered(random.Random(seed), edits=seed % 3), f"{seed}.onnx")
    short = onnxfit("analyze", ".", "ep=qnn")
    monkeypatch.setattr(layers, "MIN_COPIES", 10**6)
    whole = onnxfit("analyze", ".", "ep=qnn", "cache.dir=other")
    assert short.ran.count("abridge") > len(seeds) / 2 and "abridge" not in whole.ran
    for ours, truth in zip(short.jobs, whole.jobs, strict=True):
        assert ours["analysis"] == truth["analysis"], ours["model"]


def chain(layer, depth, constants, ends="float[1,400] x0) => (float[?,?] y"):
    nodes = " ".join(layer.format(n=n, m=n + 1) for n in range(depth))
    return saved(f"g ({ends}) <{constants}> {{ {nodes} y = Neg(x{depth}) }}")


def test_equal_layers_are_resolved_once_and_each_is_counted(monkeypatch):
    sizes, ask = [], client.optimized
    monkeypatch.setattr(client, "optimized", lambda *given: sizes.append(len(given[1].graph.node)) or ask(*given))
    model = chain("a{n} = Acos(x{n}) x{m} = Mul(a{n}, half)", 1000, "float half = {0.5}")
    analysis = onnxfit("analyze", model, "ep=qnn").analysis
    (cause,) = analysis["causes"]
    assert (analysis["partitions"], cause["nodes"], cause["partitions"]) == (1000, 1000, 999)
    assert analysis["score"]["fallback"] == 1000 and cause["fix"] == ["--enable-expand-elementwise"]
    assert max(sizes) < 1000


@pytest.mark.parametrize(
    ("layer", "constants"),
    [
        ("x{m} = Slice(x{n}, one, far, one)", "int64[1] one = {1}, int64[1] far = {999}"),
        ("e{m} = Sub(e{n}, one) x{m} = Slice(x{n}, zero, e{m}, one)", "int64[1] one = {1}, int64[1] zero = {0}, "
         "int64[1] e0 = {400}"),
    ],
)  # fmt: skip
def test_layers_that_only_look_equal_are_all_resolved(layer, constants):
    """Each leaves less of the tensor, and only the late ones nothing."""
    levels = [node["level"] for node in onnxfit("analyze", chain(layer, 420, constants), "ep=qnn").analysis["nodes"]]
    assert set(levels[:300]) == {"SUPPORTED"} and "SUPPORTED" not in levels[-1:]
    assert levels.count("SUPPORTED") < len(levels) - 20
