"""The samples that no standard schema describes, in ONNX's text syntax.

In a template, `T` is a float type and `S` a shape that ends in 8. The node named `core` is the one that is
asked about; a pattern is found as it is in any model.
"""

import itertools
import math
import random
import re
from collections.abc import Iterator

import onnx
import onnx.parser

SHAPES = ("2,6,8", "8", "6,8", "1,4,6,8", "1,4,8,8", "1,2,4,6,8", "1,2,2,4,6,8", "batch,6,8")
FLOATS = ("float", "float16", "double")
NUMBERS = {"one": 1, "half": 0.5, "two": 2, "three": 3, "eps": 0.001, "root": math.sqrt(2), "inverse": math.sqrt(0.5)}
NUMBERS |= {"cubic": 0.044715, "outer": math.sqrt(2 / math.pi)}
WEIGHTS = {"gamma": [8], "beta": [8], "bias": [8], "w": [8, 8], "qkv": [8, 24], "qkv_bias": [24], "k": [4, 4, 3, 3]}
INPUTS = {"x": "T[S]", "z": "T[S]", "flag": "bool", "count": "int64", "ids": "int32[2,6]", "places": "int64[8]"}

GELU_STARTS: tuple[str, ...] = ("d = Div(x, root) e = Erf(d)", "d = Mul(x, inverse) e = Erf(d)")
GELU_STARTS += ("d = Div(x, three) e = Erf(d)", "d = Mul(x, three) e = Erf(d)")
GELU_STARTS += ("p = Pow(x, three) c = Mul(p, cubic) i = Add(x, c) d = Mul(i, outer) e = Tanh(d)",)
GELU_ENDS = ("m = Mul(x, a) y = Mul(m, half)", "m = Mul(a, half) y = Mul(x, m)", "m = Mul(x, half) y = Mul(m, a)")
VARIANCE = "v = ReduceMean<axes=[-1]>(p) e = Add(v, eps) s = Sqrt(e)"
CENTRE = "u = ReduceMean<axes=[-1]>(x) d = Sub(x, u)"
BRANCHES = "then_branch = a () => (T[S] p) {{ p = {} }}, else_branch = b () => (T[S] q) {{ q = {} }}"
TABLE = "Constant<value=float[8] {1, 2, 3, 4, 5, 6, 7, 8}>()"
PRODUCTS = (
    ("MatMulInteger", "w", "half"),
    ("MatMulInteger", "w", "gamma"),
    ("ConvInteger<pads=[1,1,1,1]>", "k", "half"),
)
PAIR = "s = SequenceConstruct(x, x)"
MS = "[core] y = com.microsoft."

BODIES = {
    "pattern:gelu": [f"{start} a = Add(e, one) {end}" for start in GELU_STARTS for end in GELU_ENDS]
    + [f"{start} a = Add(one, e) m = Mul(half, x) y = Mul(a, m)" for start in GELU_STARTS],
    "pattern:layer_norm": [
        f"{CENTRE} p = {square} {VARIANCE} n = Div(d, s) g = Mul(n, gamma) y = Add(g, beta)"
        for square in ("Pow(d, two)", "Mul(d, d)")
    ],
    "pattern:rms_norm": [
        f"p = {square} {VARIANCE} {divide} {scale}"
        for square in ("Pow(x, two)", "Mul(x, x)")
        for divide in ("n = Div(x, s)", "r = Reciprocal(s) n = Mul(x, r)")
        for scale in ("y = Mul(gamma, n)", "y = Mul(n, gamma)", "y = Neg(n)")
    ],
    "If": [
        f"[core] y = If(flag) <{BRANCHES.format(first, 'Neg(x)')}>" for first in ("Relu(x)", "Mul(x, gamma)")
    ] + [f"[core] y = If(flag) <{BRANCHES.format(TABLE, TABLE)}>"],
    "ai.onnx.ml.ArrayFeatureExtractor": ["[core] y = ai.onnx.ml.ArrayFeatureExtractor(x, places)"],
    "Loop": ["[core] y = Loop(count, flag, x) <body = b (int64 i, bool c, T[S] v) => (bool d, T[S] r) "
             "{ d = Identity(c) r = Relu(v) }>"],
    "Scan": ["[core] y = Scan(x) <num_scan_inputs = 1, body = b (v) => (r) { r = Relu(v) }>"],
    "SequenceAt": [f"{PAIR} [core] y = SequenceAt(s, count)"],
    "SequenceConstruct": ["[core] s = SequenceConstruct(x, z) y = SequenceAt(s, count)"],
    "SequenceMap": [f"{PAIR} [core] t = SequenceMap(s) <body = b (T[S] v) => (T[S] r) {{ r = Relu(v) }}> "
                    "y = SequenceAt(t, count)"],
    "RandomNormal": ["[core] r = RandomNormal<shape=[8]>() y = Add(x, r)"],
    "RandomUniform": ["[core] r = RandomUniform<shape=[8]>() y = Add(x, r)"],
    "SequenceEmpty": ["[core] e = SequenceEmpty() s = SequenceInsert(e, x) y = SequenceAt(s, count)"],
    "SequenceInsert": [f"{PAIR} [core] t = SequenceInsert(s, z) y = SequenceAt(t, count)"],
    "SequenceErase": [f"{PAIR} [core] t = SequenceErase(s) y = SequenceAt(t, count)"],
    "SequenceLength": [f"{PAIR} [core] n = SequenceLength(s) y = SequenceAt(s, n)"],
    "ConcatFromSequence": [f"{PAIR} [core] c = ConcatFromSequence<axis=0, new_axis=1>(s) y = Gather(c, count)"],
    "Optional": ["[core] o = Optional(x) y = OptionalGetElement(o)"],
    "SimplifiedLayerNormalization": ["[core] y = SimplifiedLayerNormalization<axis=-1, stash_type=1>(x, gamma)"],
    "com.microsoft.Gelu": [f"{MS}Gelu(x)"],
    "com.microsoft.BiasGelu": [f"{MS}BiasGelu(x, bias)"],
    "com.microsoft.FastGelu": [f"{MS}FastGelu(x)", f"{MS}FastGelu(x, bias)"],
    "com.microsoft.QuickGelu": [f"{MS}QuickGelu<alpha=1.702>(x)", f"{MS}QuickGelu(x)"],
    "com.microsoft.BiasSoftmax": [f"{MS}BiasSoftmax<axis=-1, is_inner_broadcast=0>(x, z)"],
    "com.microsoft.BiasDropout": [f"{MS}BiasDropout(x, bias)", f"{MS}BiasDropout(x, bias, z)"],
    "com.microsoft.SkipLayerNormalization": [
        f"{MS}SkipLayerNormalization(x, z, gamma{more})" for more in ("", ", beta", ", beta, bias")
    ],
    "com.microsoft.SkipSimplifiedLayerNormalization": [f"{MS}SkipSimplifiedLayerNormalization(x, z, gamma)"],
    "com.microsoft.FusedMatMul": [
        f"{MS}FusedMatMul<alpha=0.5, transA=0, transB={transposed}, transBatchA=0, transBatchB=0>(x, {other})"
        for transposed, other in ((0, "w"), (1, "w"), (1, "z"))
    ],
    "com.microsoft.FusedMatMulActivation": [f'{MS}FusedMatMulActivation<activation="Relu">(x, w)'],
    "com.microsoft.FusedGemm": [f'{MS}FusedGemm<activation="Relu">(x, w, bias)'],
    "com.microsoft.FusedConv": [f'{MS}FusedConv<activation="Relu", pads=[1,1,1,1]>(x, k)'],
    "com.microsoft.Attention": [f"{MS}Attention<num_heads=2>(x, qkv, qkv_bias)"],
    "com.microsoft.MultiHeadAttention": [f"{MS}MultiHeadAttention<num_heads=2>(x, z, z)"],
    "com.microsoft.EmbedLayerNormalization": [
        "[core] y, index = com.microsoft.EmbedLayerNormalization(ids, ids, w, w, w, gamma, beta)"
    ],
    "com.microsoft.DynamicQuantizeMatMul": [f"{MS}DynamicQuantizeMatMul(x, w_int8, half)"],
    "com.microsoft.MatMulIntegerToFloat": [
        "q, s, o = DynamicQuantizeLinear(x) [core] y = com.microsoft.MatMulIntegerToFloat(q, w_int8, s, half, o)"
    ],
    "pattern:dynamic_quantization": [
        f"q, s, o = DynamicQuantizeLinear(x) t = Mul(s, {scale}) p = {product}(q, {weight}_{dtype}, o, zero_{dtype}) "
        "c = Cast<to=1>(p) y = Mul(c, t)"
        for product, weight, scale in PRODUCTS
        for dtype in ("int8", "uint8")
    ],
}  # fmt: skip


def subjects() -> tuple[str, ...]:
    return (*BODIES, *GENERATED)


def composites(subject: str) -> Iterator[onnx.ModelProto]:
    if subject in GENERATED:
        yield from GENERATED[subject]()
        return
    is_standard_operator = "." not in subject and ":" not in subject
    for body, shape, dtype in itertools.product(BODIES[subject], SHAPES, FLOATS):
        for opset in (17, 11, 13, 19, 21, 23) if is_standard_operator else (17,):
            yield _model(body, shape, dtype, opset)
        if subject in ("pattern:gelu", "pattern:layer_norm") and dtype == "float":
            yield _model(_quantize_template(body), shape, dtype, 17)


def _reshuffles() -> Iterator[onnx.ModelProto]:
    """Reshape from rank 4 to rank 6 or 7, Transpose, and Reshape back."""
    for (sizes, perm), dtype in itertools.product(_high_transposes(), (*FLOATS, "int32", "int64", "bool")):
        is_space_to_depth = sizes[2:] == [4, 2, 4, 2]
        result = [sizes[0], 8, 4, 4] if is_space_to_depth else _at_rank_4([sizes[axis] for axis in perm])
        shapes = f"a = Constant<value_ints={sizes}>() b = Constant<value_ints={result}>()"
        body = f"{shapes} r = Reshape(x, a) t = Transpose<perm={perm}>(r) y = Reshape(t, b)"
        yield _model(body, ", ".join(map(str, _at_rank_4(sizes))), dtype, 17, result="")


def _high_transposes() -> Iterator[tuple[list[int], list[int]]]:
    """Shapes with permutations: SpaceToDepth's two, and then seeded ones."""
    for batch, perm in itertools.product((1, 2), ([0, 3, 5, 1, 2, 4], [0, 1, 3, 5, 2, 4])):
        yield [batch, 2, 4, 2, 4, 2], perm
    seeded = random.Random(0)
    for rank, batch, moves_batch, _ in itertools.product((6, 7), (1, 2), (False, True), range(10)):
        perm = seeded.sample(range(rank), rank) if moves_batch else [0, *seeded.sample(range(1, rank), rank - 1)]
        yield [batch, *seeded.choices((1, 2, 3), k=rank - 2), 8], perm


def _at_rank_4(sizes: list[int]) -> list[int]:
    return [sizes[0], sizes[1], math.prod(sizes[2:4]), math.prod(sizes[4:])]


def _unfoldings() -> Iterator[onnx.ModelProto]:
    tables = ("[2,2] {0,1,2,3}", "[2,2] {0,2,1,3}", "[2,2] {0,1,1,2}")
    orders = ([0, 1, 2, 4, 3, 5], [0, 1, 2, 5, 4, 3], [0, 1, 4, 2, 3, 5], [0, 1, 2, 4, 5, 3])
    for table, order, dtype in itertools.product(tables, orders, FLOATS):
        body = f"a = Constant<value=int64{table}>() b = Constant<value_ints=[2,-1]>() g = Gather<axis=4>(x, a) "
        yield _model(f"{body} t = Transpose<perm={order}>(g) y = Reshape(t, b)", "2,2,3,3,4", dtype, 17, "")


GENERATED = {"pattern:reshape_transpose_reshape": _reshuffles, "pattern:unfold": _unfoldings}


def _quantize_template(body: str) -> str:
    """Put every tensor of a pattern behind a QuantizeLinear and a DequantizeLinear of its own."""
    lines = ["[neighbour_x] x_q = QuantizeLinear(x, eps, zero_uint8)"]
    for result, operator, operands in re.findall(r"(\w+) = ([^(]+)\(([^)]*)\)", body):
        inputs = []
        for place, name in enumerate(operands.split(", ")):
            inputs.append(f"{result}_{place}")
            lines.append(f"{inputs[-1]} = DequantizeLinear({_integers_and_scale(name)}, zero_uint8)")
        lines.append(f"{result}_f = {operator}({', '.join(inputs)})")
        lines.append(f"{result}_q = QuantizeLinear({result}_f, eps, zero_uint8)")
    return " ".join([*lines, "[neighbour_y] y = DequantizeLinear(y_q, eps, zero_uint8)"])


def _integers_and_scale(name: str) -> str:
    if name in NUMBERS:  # A 1 with the number as its scale keeps the number exact.
        return f"one_uint8, {name}"
    return "bias_uint8, eps" if name in WEIGHTS else f"{name}_q, eps"


def _model(body: str, shape: str, dtype: str, opset: int, result: str = "T[S]") -> onnx.ModelProto:
    """Complete a template, with those of the inputs and constants that it names."""
    words = set(re.findall(r"\w+", body))
    inputs = ", ".join(f"{kind} {name}" for name, kind in INPUTS.items() if name in words)
    imports = f'"" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 1'
    text = f"<ir_version: 10, opset_import: [{imports}]> g ({inputs}) => ({result} y) {{{body}}}"
    model = onnx.parser.parse_model(text.replace("T[S]", f"{dtype}[{shape}]"))
    constants = (_constant(word, dtype) for word in sorted(words))
    model.graph.initializer.extend(each for each in constants if each is not None)
    return model


def _constant(word: str, float_type: str) -> onnx.TensorProto | None:
    """The constant that a word of a template names, if any. A suffix such as _uint8 gives it that type."""
    stem, dtype = word.rsplit("_", 1) if word.endswith(("_int8", "_uint8")) else (word, float_type)
    if stem not in (*NUMBERS, *WEIGHTS, "zero"):
        return None
    shape = WEIGHTS.get(stem, [])
    value = 0 if stem == "zero" else NUMBERS.get(stem, 1)
    return onnx.helper.make_tensor(
        word, onnx.TensorProto.DataType.Value(dtype.upper()), shape, [value] * math.prod(shape)
    )
