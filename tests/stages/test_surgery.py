import numpy as np
import onnx
import pytest
from halves import NORMS, RMS, STREAM, scaled
from models import case, parse
from rewriting import feeds, is_left_alone, op_types, outputs, rewritten

from onnxfit.stages.optimize.surgery.pipe import surgery

CLAMP, UNGUARD = "clamp-constant-values", "remove-isnan-in-attention-mask"
SQUARING = "scale-before-squaring"


def floats(model):
    tensors = [*model.graph.initializer, *(a.t for node in model.graph.node for a in node.attribute if a.HasField("t"))]
    return sorted(float(x) for tensor in tensors for x in onnx.numpy_helper.to_array(tensor).flat)


def test_a_clamped_mask_fits_float16_and_masks_as_before(workspace):
    before = case("fp16_mask_overflow")
    after = rewritten(workspace, before, CLAMP, pipe=surgery, tolerance=None)
    inputs = {"scores": np.arange(8, dtype=np.float32).reshape(2, 4), "mask": np.array([[1, 0, 1], [0, 0, 0]])}
    assert floats(after) == [-1e4, 1, 1, 1]
    np.testing.assert_array_equal(outputs(after, inputs), outputs(before, inputs))


def test_only_what_stands_for_infinity_is_clamped(workspace):
    text = """g (float[3] x, bool[3] m) => (y)
    <float top = {3e38}, float big = {1e6}, float far = {1e12}, float no = {-inf}> {
        s = Shape(x) f = ConstantOfShape<value = float[1] {-1e30}>(s)
        a = Min(x, top) b = Mul(a, big) c = Div(b, far) d = Where(m, c, no) y = Max(d, f)
    }"""
    after = rewritten(workspace, text, CLAMP, pipe=surgery, tolerance=None)
    assert floats(after) == pytest.approx([-np.inf, -1e4, 65504, 1e6, 1e12])


@pytest.mark.parametrize("name", ["isnan_guard_needed", "initializer_is_input", "qdq_weights"])
def test_cases_need_no_surgery(workspace, name):
    assert is_left_alone(workspace, case(name), CLAMP, UNGUARD, pipe=surgery)


def guarded(masking, floor="-3.4028234e38"):
    return f"""g (float[3,3] x, float[3,3] any, bool[3,3] keep, int64[3,3] bits) => (y)
    <float zero = {{0}}, float one = {{1}}, float floor = {{{floor}}}> {{
        s = MatMul(x, x) {masking} p = Softmax(m) bad = IsNaN(p) y = Where(bad, zero, p)
    }}"""


BY_WHERE = "b = Where(keep, zero, floor) m = Add(s, b)"
BY_PRODUCT = "f = Cast<to=1>(bits) h = Sub(one, f) b = Mul(h, floor) m = Add(s, b)"


@pytest.mark.parametrize(
    "text",
    [
        guarded(BY_WHERE),
        guarded("m = Where(keep, s, floor)"),
        guarded("m = Div(s, floor)", "8"),
        guarded(BY_PRODUCT, "-10000"),
        guarded(BY_WHERE.replace("(s,", "(x,")),
    ],
)
def test_a_guard_that_cannot_act_is_removed(workspace, text):
    assert "IsNaN" not in op_types(rewritten(workspace, text, UNGUARD, pipe=surgery))


@pytest.mark.parametrize(
    "text",
    [
        guarded(BY_WHERE, "-inf"),
        guarded(BY_PRODUCT),
        guarded("b = Where(keep, zero, floor) a = Add(s, b) m = Add(a, b)"),
        guarded("m = Add(s, any)"),
        guarded("m = Where(keep, s, any)"),
        guarded("m = Identity(any)"),
        guarded("b = Log(any) m = Add(s, b)"),
        guarded("m = Div(s, zero)"),
        """g (float16[3,3] x, bool[3,3] keep) => (y) <float16 zero = {0}, float16 floor = {64511}> {
            b = Where(keep, zero, floor) m = Add(x, b) p = Softmax(m) bad = IsNaN(p) y = Where(bad, zero, p)
        }""",
    ],
)
def test_a_guard_that_may_act_stays(workspace, text):
    assert is_left_alone(workspace, text, UNGUARD, pipe=surgery)


@pytest.mark.parametrize("gain", [0, 1e-6, 1, 1e6])
@pytest.mark.parametrize("nodes", NORMS.values(), ids=NORMS)
def test_a_norm_that_scales_its_row_gives_the_same_at_any_size(workspace, nodes, gain):
    before = scaled(nodes, gain)
    after = rewritten(workspace, before, SQUARING, pipe=surgery, tolerance=None)
    (old,), (new,) = (outputs(model, feeds(before)) for model in (before, after))
    np.testing.assert_allclose(new, old, rtol=1e-5, atol=1e-6 * np.abs(old).max())
    assert is_left_alone(workspace, after, SQUARING, pipe=surgery)


@pytest.mark.parametrize(
    "nodes",
    [
        STREAM,
        STREAM.replace("y = LayerNormalization(s, w, b)", RMS.replace("(h,", "(s,")),
        STREAM.replace("y =", "n =") + " y = Add(n, s)",
    ],
    ids=["fused", "written out", "read by more than a norm"],
)
@pytest.mark.parametrize("gain", [1e-3, 1])
def test_a_scaled_stream_changes_nothing(workspace, nodes, gain):
    after = rewritten(workspace, scaled(nodes, gain), "scale-residual-stream", pipe=surgery)
    assert 0.125 in floats(after)


def test_a_sum_that_no_norm_reads_is_no_stream(workspace):
    assert is_left_alone(workspace, scaled("y = Add(h, w)", 1), "scale-residual-stream", pipe=surgery)


@pytest.mark.parametrize("floor", ["-3.4028234e38", "-inf"])
def test_a_finite_mask_keeps_what_a_row_that_is_all_masked_gives(workspace, floor):
    after = rewritten(workspace, before := parse(guarded(BY_WHERE, floor)), "finite-attention-mask", pipe=surgery)
    inputs = feeds(before) | {"keep": np.array([[0, 0, 0], [1, 0, 1], [1, 1, 1]], bool)}
    np.testing.assert_allclose(outputs(after, inputs), outputs(before, inputs), atol=1e-7)
