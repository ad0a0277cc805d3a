"""Tiny decoders, in the forms that exporters write, and the greedy tokens of one whose past grows."""

import numpy as np
import onnx
import onnxruntime as ort
from models import parse, saved

INTERFACE = """g (int64[b,s] input_ids, int64[b,"p + s"] attention_mask, POSITIONS
    float[b,2,p,SIZE] "past_key_values.0.key", float[b,2,p,SIZE] "past_key_values.0.value")
  => (float[b,s,50] logits, float[b,2,"p + s",SIZE] "present.0.key", float[b,2,"p + s",SIZE] "present.0.value")"""

PLAIN = """
<int64 zero = {0}, int64 one = {1}, int64[1] last = {-1}, int64[2] middle = {1, 2}, int64[4] heads = {0, 0, 2, 16},
 int64[3] flat = {0, 0, 32}, float open = {0}, float lowest = {-3.4028235e38}, float scale = {0.25}> {
    seen = Shape<start = 2, end = 3>("past_key_values.0.key")  start = Squeeze(seen)
    whole = Shape<start = 1>(attention_mask)  end = Squeeze(whole)
    slots = Range(start, end, one)  all = Range(zero, end, one)  rows = Unsqueeze(slots, last)
    causal = LessOrEqual(all, rows)  used = Cast<to = 9>(attention_mask)  wide = Unsqueeze(used, middle)
    visible = And(causal, wide)  bias = Where(visible, open, lowest)
    words = Gather(embedding, input_ids)
    PLACES
    x = Add(words, places)
    q0 = MatMul(x, wq)  q1 = Reshape(q0, heads)  q = Transpose<perm = [0, 2, 1, 3]>(q1)
    k0 = MatMul(x, wk)  k1 = Reshape(k0, heads)  k = Transpose<perm = [0, 2, 1, 3]>(k1)
    v0 = MatMul(x, wv)  v1 = Reshape(v0, heads)  v = Transpose<perm = [0, 2, 1, 3]>(v1)
    "present.0.key" = Concat<axis = -2>("past_key_values.0.key", k)
    "present.0.value" = Concat<axis = -2>("past_key_values.0.value", v)
    kt = Transpose<perm = [0, 1, 3, 2]>("present.0.key")  s0 = MatMul(q, kt)  s1 = Mul(s0, scale)  s2 = Add(s1, bias)
    weights = Softmax<axis = -1>(s2)  o0 = MatMul(weights, "present.0.value")
    o1 = Transpose<perm = [0, 2, 1, 3]>(o0)  o = Reshape(o1, flat)
    y = Add(x, o)  logits = MatMul(y, head)
}"""
PLACES = {
    "waves": "at = Cast<to = 1>(position_ids) up = Unsqueeze(at, last) angles = Mul(up, rates) places = Cos(angles)",
    "counted waves": "at = Cast<to = 1>(slots) up = Unsqueeze(at, last) angles = Mul(up, rates) places = Sin(angles)",
    "counted table": "places = Gather(table, slots)",
    "sliced table": "places = Slice(table, seen, whole)",
}
GROUPED = """
<int64[1] one = {1}, int64 second = {1}, float[b,s,128] qkv, float[b,s,64] q> {
    count = ReduceSum<keepdims = 0>(attention_mask, one)  less = Sub(count, one)  ends = Cast<to = 6>(less)
    shape = Shape(attention_mask)  width = Gather(shape, second)  total = Cast<to = 6>(width)
    tied = Transpose(head)  x = Gather(tied, input_ids)
    n = SimplifiedLayerNormalization<axis = -1, epsilon = 1e-5>(x, gain)
    qkv = MatMul(n, wqkv)  q, k, v = Split<axis = -1>(qkv, widths)
    o, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, MORE>(
        QKV, "past_key_values.0.key", "past_key_values.0.value", ends, total, cos, sin)
    p = MatMul(o, wo)
    y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 1e-5>(x, p, gain)
    logits = MatMul(y, head)
}"""


def plain(places="waves"):
    interface = INTERFACE.replace("POSITIONS", "int64[b,s] position_ids," * (places == "waves"))
    return _weighted(interface.replace("SIZE", "16") + PLAIN.replace("PLACES", PLACES[places]))


def grouped(attributes="do_rotary = 1", packed=True):
    body = GROUPED.replace("MORE", attributes).replace("QKV", 'qkv, "", ""' if packed else "q, k, v")
    return _weighted(INTERFACE.replace("POSITIONS", "").replace("SIZE", "size") + body)


def _weighted(text):
    model, random = parse(text, 21), np.random.default_rng(0)
    shapes = {"embedding": (50, 32), "table": (64, 32), "wqkv": (32, 128), "wo": (64, 32), "head": (32, 50)}
    arrays = {name: random.normal(size=shape) for name, shape in shapes.items()}
    arrays |= {name: random.normal(size=(32, 32)) for name in ("wq", "wk", "wv")}
    arrays = {name: array / (1 if name in ("embedding", "table") else 6) for name, array in arrays.items()}
    angles = np.arange(64)[:, None] * 0.5 ** np.arange(8)
    arrays |= {"rates": 0.8 ** np.arange(32), "gain": np.linspace(0.5, 1.5, 32)}
    arrays |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    arrays = {name: array.astype(np.float32) for name, array in arrays.items()} | {"widths": np.array([64, 32, 32])}
    read = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(arrays[n], n) for n in sorted(read & arrays.keys()))
    return saved(model, "decoder.onnx")


def greedy(path, prompt, count):
    """With no cache at all: each token comes of the whole text so far."""
    session, tokens = ort.InferenceSession(path), list(prompt)
    for _ in range(count):
        known = {"input_ids": tokens, "attention_mask": [1] * len(tokens), "position_ids": range(len(tokens))}
        empty = np.zeros((1, 2, 0, 16), np.float32)
        feed = {v.name: np.array([known[v.name]]) if v.name in known else empty for v in session.get_inputs()}
        tokens.append(int(session.run(["logits"], feed)[0][0, -1].argmax()))
    return tokens[len(prompt) :]


def prompts():
    np.savez("prompts.npz", input_ids=np.random.default_rng(1).integers(50, size=(12, 1, 30)))
    return "prompts.npz"
