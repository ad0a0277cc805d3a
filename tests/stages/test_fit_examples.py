"""Every rewrite that autoconf can choose: on the CPU, on the simulator, and at its edges."""

import functools
import re
import sys

import numpy as np
import onnx
import pytest
import simulator
from fit_examples import EXAMPLES
from models import parse, stored, whole
from rewriting import FOR_QNN, assert_same, feeds, outputs, rewritten

from onnxfit.conf import capabilities
from onnxfit.flows.autoconf import CANDIDATES
from onnxfit.stages.analyze.assumptions import exposed
from onnxfit.stages.optimize.rewrite.pipe import rewrite

OPSET = 24
ALL = [pytest.param(name, text, id=f"{name}-{at}") for name, own in EXAMPLES.items() for at, text in enumerate(own)]


def pair(workspace, name, text):
    """The model, and what becomes of it."""
    after = rewrite(workspace, stored(workspace, text, OPSET), (name,), **FOR_QNN).model
    return parse(text, OPSET), whole(workspace, after)


@functools.cache
def variants(text):
    """The model with an empty input, and with inputs of other types, as far as the CPU can run those."""
    kinds = ("float16", "double", "int16", "uint8", "int64", "bool")
    candidates = [re.sub(r"\bfloat\[", f"{kind}[", text) for kind in kinds]
    if sys.platform != "win32":  # There ONNX Runtime itself crashes on some empty tensors.
        candidates.append(re.sub(r"\[\d+", "[0", text, count=1))
    return [each for each in candidates if each != text and runs(each)]


def runs(text):
    try:
        outputs(model := parse(text, OPSET), feeds(model))
    except Exception:
        return False
    return True


def test_each_has_examples():
    """A quantized GELU is one of the cases, since its outputs do change. test_compiler_faults.py has the faults.

    test_arrivals.py has those for loops and for blocked weights, and test_grouped_attention.py those for its own.
    QNN takes an RMSNorm, so that example is in test_intel.py.
    """
    elsewhere = ("unroll-loops", "pack-blocked-weights", "simplify-matmulnbits", "dequantize-blocked-weights")
    elsewhere += ("expand-group-query-attention", "expand-skip-norms", "expand-rmsnorm")
    assert {*EXAMPLES, "fuse-quantized-gelu", "avoid-compiler-faults", *elsewhere} == {
        *capabilities.of_pipe("rewrite", (each.name for each in CANDIDATES))
    }


@pytest.mark.parametrize(("name", "text"), ALL)
def test_the_result_is_whole_and_right_on_the_npu(workspace, name, text):
    after = rewritten(workspace, before := parse(text, OPSET), name, tolerance=2e-5)
    inputs, steps = feeds(before), int("Quantize" in text)
    assert simulator.outcome(after.SerializeToString(), inputs, outputs(before, inputs), steps) == "right"


@pytest.mark.parametrize(("name", "text"), ALL)
def test_empty_tensors_and_other_types_stay_right(workspace, name, text):
    for variant in variants(text):
        before, after = pair(workspace, name, variant)
        is_half = before.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
        assert_same(before, after, 3e-2 if is_half else 2e-5)


def test_enough_variants_can_run_for_that_to_mean_something():
    counts = {name: sum(len(variants(text)) for text in texts) for name, texts in EXAMPLES.items()}
    assert sum(counts.values()) >= (200 if sys.platform == "win32" else 330)
    assert sys.platform == "win32" or [name for name, count in counts.items() if not count] == ["gathernd-to-gather"]


@pytest.mark.parametrize(("name", "text"), ALL)
def test_extreme_values_stay_right_unless_an_assumption_covers_them(workspace, name, text):
    """A build tests such an assumption, and drops the rewrite if an infinity reaches it."""
    before, after = pair(workspace, name, text)
    assumption, structure = capabilities.REGISTRY[name].assumes, stored(workspace, text, OPSET).structure
    is_guarded = assumption and assumption.kind == "finite" and exposed(workspace, structure, assumption)
    for extreme in [1e-20, 80] if is_guarded else [1e-20, 80, np.inf, -np.inf]:
        x = (inputs := feeds(before))[before.graph.input[0].name]
        x.flat[::5] = extreme if x.dtype.kind == "f" else 2**33 + 5 if x.dtype == np.int64 else x.flat[0]
        for old, new in zip(outputs(before, inputs), outputs(after, inputs), strict=True):
            numbers = (np.nan_to_num(each[~np.isnan(old)], nan=np.nan) for each in (new, old))
            np.testing.assert_allclose(*numbers, rtol=1e-4, atol=2e-4)


def on_both(workspace, name, text, **inputs):
    before, after = pair(workspace, name, text)
    return (
        outputs(before, inputs),
        outputs(after, inputs),
        simulator.session(after.SerializeToString()).run(None, inputs),
    )


def test_both_infinities_are_found_on_the_npu(workspace):
    x = np.float32([np.inf, -np.inf, 65000, 0])
    found = on_both(workspace, "expand-elementwise", "g (float[4] x) => (y) { y = IsInf(x) }", x=x)
    assert [y.tolist() for (y,) in found] == [[True, True, False, False]] * 3


@pytest.mark.parametrize("op_type", ["Sinh", "Atanh", "Asinh", "Cosh", "Acosh"])
def test_a_formula_keeps_its_digits_near_zero_and_near_overflow(workspace, op_type):
    x = np.float32([1e-8, -1e-3, 0.24, 0.26, -0.9, 1.5, 89, 1e30])
    (old,), (new,), _ = on_both(workspace, "expand-elementwise", f"g (float[8] x) => (y) {{ y = {op_type}(x) }}", x=x)
    np.testing.assert_allclose(new, old, rtol=2e-6)


def test_the_logarithm_of_a_sum_that_overflows(workspace):
    text, x = "g (float[512] x) => (y) { y = ReduceLogSum(x) }", np.full(512, 255, np.float32)
    assert np.ravel(on_both(workspace, "expand-reductions", text, x=x)) == pytest.approx([11.78] * 3, abs=0.02)


@pytest.mark.parametrize("name", ["additive-attention-mask", "attention-expandedattention"])
def test_a_row_that_is_all_masked_gives_zeros_on_the_npu(workspace, name):
    text = "g (float[1,1,2,4] x, bool[2,2] m) => (y) { y = Attention<is_causal=1>(x, x, x, m) }"
    found = on_both(workspace, name, text, x=np.ones((1, 1, 2, 4), np.float32), m=np.array([[0, 1], [1, 1]], bool))
    assert [y[0, 0, :, 0].round().tolist() for (y,) in found] == [[0, 1]] * 3


@pytest.mark.parametrize("op_type", ["Add", "Sub"])
def test_unsigned_sums_cross_the_highest_bit_on_the_npu(workspace, op_type):
    a, b = np.uint32([2**31 - 1, 2**31 + 5, 2**32 - 1, 3]), np.uint32([7, 9, 2, 2**31 + 1])
    text = f"g (uint32[4] a, uint32[4] b) => (uint32[4] y) {{ y = {op_type}(a, b) }}"
    found = on_both(workspace, "widen-integers", text, a=a, b=b)
    assert [y.tolist() for (y,) in found] == [(a + b if op_type == "Add" else a - b).tolist()] * 3
