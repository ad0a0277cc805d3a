import pytest
from models import parse, stored
from proving import RMS_NORM, compared, operators, weighted

from onnxfit.conf.capabilities import PIPES
from onnxfit.stages.optimize.fusion.pipe import fusion
from onnxfit.stages.optimize.prepare import prepare

WEIGHTS = dict.fromkeys(("wq", "wk", "wv", "wo", "words", "places", "kinds"), (32, 32))
WEIGHTS |= dict.fromkeys(("bq", "bk", "bv", "bo", "b"), (32,))
# As PyTorch exports scaled_dot_product_attention, after constant folding.
LAYER = """g (float[n,s,32] i, float[n,1,1,s] bias) => (float[n,s,32] y)
    <int64[4] heads = {0, 0, -1, 16}, int64[3] flat = {0, 0, 32}, float scale = {0.5}> {
    x = LayerNormalization(i, b, b)
    q0 = MatMul(x, wq) q1 = Add(bq, q0) q2 = Reshape(q1, heads) q3 = Transpose<perm=[0,2,1,3]>(q2) q = Mul(q3, scale)
    k0 = MatMul(x, wk) k1 = Add(bk, k0) k2 = Reshape(k1, heads) k3 = Transpose<perm=[0,2,3,1]>(k2) k = Mul(k3, scale)
    v0 = MatMul(x, wv) v1 = Add(bv, v0) v2 = Reshape(v1, heads) v = Transpose<perm=[0,2,1,3]>(v2)
    scores = MatMul(q, k) masked = Add(scores, bias) p = Softmax<axis=-1>(masked) mixed = MatMul(p, v)
    turned = Transpose<perm=[0,2,1,3]>(mixed) merged = Reshape(turned, flat)
    o0 = MatMul(merged, wo) o = Add(bo, o0) r = Add(o, x) y = LayerNormalization(r, b, b) }"""
EMBEDDINGS = """g (int64[1,4] ids, int64[1,4] types) => (float[1,4,32] y) <int64[1,4] all = {0, 1, 2, 3},
    int64[1] zero = {0}, int64[1] one = {1}, int64 second = {1}> {
    w = Gather(words, ids) t = Gather(kinds, types) dims = Shape(ids) length = Gather(dims, second)
    end = Unsqueeze(length, zero) at = Slice(all, zero, end, one, one) p = Gather(places, at)
    a = Add(w, t) e = Add(a, p) x = LayerNormalization(e, b, b)
    y = com.microsoft.Attention<num_heads=2>(x, qkv, bqkv) }"""
EXAMPLES = {
    "fuse-rmsnorm": (
        RMS_NORM.replace(",4]", ",32]").replace("n = Div(x, s)", "r = Reciprocal(s) n = Mul(x, r)"),
        "SimplifiedLayerNormalization",
    ),
    "attention-fusion": (LAYER, "Attention"),
    "embed-layer-norm-fusion": (EMBEDDINGS, "EmbedLayerNormalization"),
    "skip-layer-norm-fusion": (LAYER, "SkipLayerNormalization"),
    "bias-skip-layer-norm-fusion": (
        "g (float[1,3,32] x) => (float[1,3,32] y)"
        "{ m = MatMul(x, wo) o = Add(m, bo) y = com.microsoft.SkipLayerNormalization(o, x, b, b) }",
        "SkipLayerNormalization",
    ),
}


def load(workspace, text):
    return prepare(workspace, stored(workspace, weighted(parse(text), WEIGHTS | {"qkv": (32, 96), "bqkv": (96,)})))


@pytest.mark.parametrize("name", [capability.name for capability in PIPES["fusion"]])
def test_a_fusion_acts_when_on_and_only_then(workspace, name):
    text, fused = EXAMPLES[name]
    model = load(workspace, text)
    step = fusion(workspace, model, (name,))
    assert step.changes == {name: 1} and fused in operators(workspace, step.model), step.notes
    assert len(operators(workspace, step.model)) < len(operators(workspace, model))
    assert compared(workspace, model, step.model).passed
    assert fusion(workspace, model, ("attention-fusion" if name == "fuse-rmsnorm" else "fuse-rmsnorm",)).model is model


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("attention-fusion", "{0.5}", "{0.7}"),
        ("attention-fusion", "axis=-1", "axis=2"),
        ("fuse-rmsnorm", "axes=[-1]", "axes=[1]"),
        ("fuse-rmsnorm", "{2}", "{4}"),
    ],
)
def test_a_near_miss_is_left_alone(workspace, name, old, new):
    model = load(workspace, EXAMPLES[name][0].replace(old, new))
    assert fusion(workspace, model, (name,)).model is model
