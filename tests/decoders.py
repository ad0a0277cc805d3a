"""Tiny decoders, in the forms that exporters write, and the greedy tokens of one whose past grows."""

from pathlib import Path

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


DISTANCE = "gap = Sub(rows, all)"
PENALTY = "far = Cast<to = 1>(gap)  penalty = Mul(far, slopes)  s3 = Sub(s1, penalty)  s2 = Add(s3, bias)"
CROSS = """c1 = Reshape(y, heads)  cq = Transpose<perm = [0, 2, 1, 3]>(c1)  ck = Transpose<perm = [0, 1, 3, 2]>(KEYS)
    cs = MatMul(cq, ck)  cm = Mul(cs, scale)  FRAMES  cp = Softmax<axis = -1>(cm)  co = MatMul(cp, VALUES)
    ct = Transpose<perm = [0, 2, 1, 3]>(co)  cj = Reshape(ct, flat)  z = Add(y, cj)  logits = MatMul(z, head)"""
ENCODED = [f'"past_key_values.0.encoder.{kind}"' for kind in ("key", "value")]
NO_MASK = {
    'int64[b,"p + s"] attention_mask,': "",
    "whole = Shape<start = 1>(attention_mask)": "new = Shape<start = 1>(input_ids)  whole = Add(seen, new)",
    "used = Cast<to = 9>(attention_mask)  wide = Unsqueeze(used, middle)": "",
    "And(causal, wide)": "Identity(causal)",
}
RELATIVE_BIAS = {
    "s2 = Add(s1, bias)": f"""{DISTANCE}  most = Constant<value_int = 20>()  bucket = Clip(gap, zero, most)
    looked = Gather(relative, bucket)  turned = Transpose<perm = [2, 0, 1]>(looked)
    both = Add(turned, bias)  s2 = Add(s1, both)"""
}
STYLES = {
    "window": {
        "And(causal, wide)": f"""And(causal, wide)  {DISTANCE}  reach = Constant<value_int = 6>()
        near = Less(gap, reach)  seen_near = And(visible, near)""",
        "Where(visible,": "Where(seen_near,",
    },
    "alibi": {"s2 = Add(s1, bias)": f"{DISTANCE}  {PENALTY}"},
    "alibi in floats": {
        "s2 = Add(s1, bias)": f"r = Cast<to = 1>(rows)  c = Cast<to = 1>(all)  gap = Sub(r, c)  {PENALTY}"
    },
    "alibi by the mask": {
        "s2 = Add(s1, bias)": f"sums = CumSum(attention_mask, one)  gap = Neg(sums)  {PENALTY}",
    },
    "counted tokens": {
        "PLACES": """ones = Clip(input_ids, one, one)  sums = CumSum(ones, one)  at = Add(sums, start)
        places = Gather(table, at)"""
    },
    "idle cast": {
        '"present.0.key" = Concat': "grown = Concat",
        "kt = ": '"present.0.key" = Cast<to = 1>(grown)  kt = ',
    },
    "relative bias": RELATIVE_BIAS,
    "no mask": NO_MASK,
    "cache_position": {
        "input_ids,": "input_ids, int64[s] cache_position,",
        "Range(start, end, one)": "Identity(cache_position)",
    },
    "cross-attention": {
        "POSITIONS": "".join(f"float[b,2,5,16] {name}, " for name in ENCODED),
        "logits = MatMul(y, head)": CROSS.replace("KEYS", ENCODED[0])
        .replace("VALUES", ENCODED[1])
        .replace("FRAMES", ""),
    },
    "embeddings": {
        "int64[b,s] input_ids,": "float[b,s,32] inputs_embeds, int64[3,b,s] position_ids,",
        "Gather(embedding, input_ids)": "Identity(inputs_embeds)",
        "PLACES": "first = Constant<value_ints = [0]>()  "
        + PLACES["waves"].replace("places", "waves")
        + " places = ReduceSum<keepdims = 0>(waves, first)",
    },
}
STATE = {
    "POSITIONS": 'float[b,2,32] "past_conv.0", ',
    "=> (": '=> (float[b,2,32] "present_conv.0", ',
    "logits = MatMul(y, head)": """joined = Concat<axis = 1>("past_conv.0", y)  kept = Constant<value_ints = [-2, -1]>()
    "present_conv.0" = Gather<axis = 1>(joined, kept)  logits = MatMul(y, head)""",
}
LONG_ROPE = """limit = Constant<value_int = 20>()  is_long = Greater(width, limit)
    chosen_cos, chosen_sin = If(is_long) <then_branch = long () => (a, b) { a = Identity(sin)  b = Identity(cos) },
        else_branch = short () => (c, d) { c = Identity(cos)  d = Identity(sin) }>
    tied = """


def styled(changes, path="decoder.onnx"):
    """The plain decoder with some of its text replaced."""
    return _weighted(_text_of(changes), path)


def _text_of(changes):
    text = INTERFACE.replace("SIZE", "16") + PLAIN
    for old, new in changes.items():
        assert old in text, old
        text = text.replace(old, new, 1)
    return text.replace("POSITIONS", "").replace("PLACES", PLACES["counted table"])


def long_rope():
    """It takes other tables once the text has more than 20 tokens."""
    body = GROUPED.replace("MORE", "do_rotary = 1").replace("QKV", "q, k, v").replace("tied = ", LONG_ROPE)
    body = body.replace("total, cos, sin", "total, chosen_cos, chosen_sin")
    return _weighted(INTERFACE.replace("POSITIONS", "").replace("SIZE", "size") + body, more=("cos", "sin"))


ENCODER = """g (int64[b,f] input_ids, int64[b,f] attention_mask) => (float[b,f,32] last_hidden_state) {
    words = Gather(embedding, input_ids)  mixed = MatMul(words, wv)  last_hidden_state = Tanh(mixed)
}"""
FRAMES = """on = Cast<to = 9>(encoder_attention_mask)  on4 = Unsqueeze(on, middle)  off = Where(on4, open, lowest)
    cn = Add(cm, off)"""


def seq2seq(folder="export"):
    """An encoder and a decoder like T5's, in the files that optimum writes. Returns the folder."""
    Path(folder).mkdir()
    presents = [name.replace("past_key_values", "present") for name in ENCODED]
    given = "int64[b,f] encoder_attention_mask, "

    def attending(keys, values):
        text = CROSS.replace("KEYS", keys).replace("VALUES", values).replace("FRAMES", FRAMES)
        return text.replace("Softmax<axis = -1>(cm)", "Softmax<axis = -1>(cn)")

    with_past = (
        NO_MASK
        | RELATIVE_BIAS
        | {
            "POSITIONS": given + "".join(f"float[b,2,f,16] {name}, " for name in ENCODED),
            "logits = MatMul(y, head)": attending(*ENCODED),
        }
    )
    projections = " ".join(
        f"e{n} = MatMul(encoder_hidden_states, {weight})  f{n} = Reshape(e{n}, heads)"
        f"  {name} = Transpose<perm = [0, 2, 1, 3]>(f{n})"
        for n, (name, weight) in enumerate(zip(presents, ("wq", "wk"), strict=True))
    )
    first = (
        NO_MASK
        | RELATIVE_BIAS
        | {
            "POSITIONS": given,
            'float[b,2,p,16] "past_key_values.0.key", ': "",
            'float[b,2,p,16] "past_key_values.0.value"': "float[b,f,32] encoder_hidden_states",
            '"present.0.value")': '"present.0.value", '
            + ", ".join(f"float[b,2,f,16] {name}" for name in presents)
            + ")",
            'Shape<start = 2, end = 3>("past_key_values.0.key")': "Constant<value_ints = [0]>()",
            'Concat<axis = -2>("past_key_values.0.key", k)': "Identity(k)",
            'Concat<axis = -2>("past_key_values.0.value", v)': "Identity(v)",
            "logits = MatMul(y, head)": f"{projections}  {attending(*presents)}",
        }
    )
    _weighted(ENCODER, f"{folder}/encoder_model.onnx")
    halves = [
        styled(first, f"{folder}/decoder_model.onnx"),
        styled(with_past, f"{folder}/decoder_with_past_model.onnx"),
    ]
    saved(_merged(*map(onnx.load, halves)), f"{folder}/decoder_model_merged.onnx")
    Path(folder, "generation_config.json").write_text('{"decoder_start_token_id": 3, "eos_token_id": 1}')
    return Path(folder)


def _merged(first, with_past):
    inputs = {value.name: value for value in (*first.graph.input, *with_past.graph.input)}
    weights = {each.name: each for each in (*first.graph.initializer, *with_past.graph.initializer)}
    for value in first.graph.output[3:]:
        nothing = onnx.numpy_helper.from_array(np.zeros((0, 2, 1, 16), np.float32))
        with_past.graph.node.append(onnx.helper.make_node("Constant", [], [value.name], value=nothing))
    then, otherwise = (
        onnx.helper.make_graph(each.graph.node, "half", [], first.graph.output) for each in (with_past, first)
    )
    names = [value.name for value in first.graph.output]
    choice = onnx.helper.make_node("If", ["use_cache_branch"], names, then_branch=then, else_branch=otherwise)
    switch = onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    graph = onnx.helper.make_graph([choice], "merged", [*inputs.values(), switch], first.graph.output, weights.values())
    return onnx.helper.make_model(graph, opset_imports=first.opset_import, ir_version=first.ir_version)


def translated(folder, inputs, length):
    """The greedy text of `seq2seq`, with no cache."""
    (encoded,) = ort.InferenceSession(folder / "encoder_model.onnx").run(None, inputs)
    decoder, tokens = ort.InferenceSession(folder / "decoder_model.onnx"), [3]
    feed = {"encoder_hidden_states": encoded, "encoder_attention_mask": inputs["attention_mask"]}
    while len(tokens) <= length and tokens[-1] != 1:
        tokens.append(int(decoder.run(["logits"], feed | {"input_ids": [tokens]})[0][0, -1].argmax()))
    return [token for token in tokens[1:] if token != 1]


def _weighted(text, path="decoder.onnx", more=()):
    model, random = parse(text, 21), np.random.default_rng(0)
    shapes = {"embedding": (50, 32), "table": (64, 32), "wqkv": (32, 128), "wo": (64, 32), "head": (32, 50)}
    arrays = {name: random.normal(size=shape) for name, shape in shapes.items()}
    arrays |= {name: random.normal(size=(32, 32)) for name in ("wq", "wk", "wv")}
    arrays = {name: array / (1 if name in ("embedding", "table") else 6) for name, array in arrays.items()}
    angles = np.arange(64)[:, None] * 0.5 ** np.arange(8)
    arrays |= {"rates": 0.8 ** np.arange(32), "gain": np.linspace(0.5, 1.5, 32)}
    arrays |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    arrays |= {"slopes": np.reshape([0.25, 0.05], (2, 1, 1)), "relative": random.normal(size=(21, 2))}
    arrays = {name: array.astype(np.float32) for name, array in arrays.items()} | {"widths": np.array([64, 32, 32])}
    read = {name for node in model.graph.node for name in node.input} | set(more)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(arrays[n], n) for n in sorted(read & arrays.keys()))
    return saved(model, path)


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
