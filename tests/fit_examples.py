"""For each rewrite that autoconf can choose, models that need it."""


def ints(**lists):
    return ", ".join(
        f"int64 {name} = {{{v}}}" if isinstance(v, int) else f"int64[{len(v)}] {name} = {{{str(list(v))[1:-1]}}}"
        for name, v in lists.items()
    )


def graph(inputs, body, constants=""):
    return f"g ({inputs}) => (y) {f'<{constants}>' if constants else ''} {{ {body} }}"


def since(opset):
    return f'<ir_version: 10, opset_import: ["" : {opset}]>'


X = "float[3,4,3] x"
SIX = "float[144] x"
IMAGE = "float[1,3,7,7] x"
REGION = "float[8] r = {0, 0, 0.2, 0.3, 1, 1, 1.2, 0.9}"
CROP = 'coordinate_transformation_mode="tf_crop_and_resize"'
SELECT = "m = Greater(x, zero) n = NonZero(m) i = Transpose(n)"
GELU = graph(
    X,
    "h = Mul(x, half) d = Mul(x, k) e = Erf(d) a = Add(e, one) y = Mul(h, a)",
    "float half = {0.5}, float one = {1}, float k = {0.70710678}",
)
# As it stands, the NPU refuses each or gets it wrong.
EXAMPLES = {
    "fold-shape-arithmetic": [
        graph("float[90] x", "s = Shape(x) o = ConstantOfShape<value=float[1] {1}>(s) n = NonZero(o) y = Gather(x, n)"),
        graph(X, "s = SplitToSequence<axis=1, keepdims=0>(x) y = SequenceAt(s, i)", ints(i=-1)),
        graph(X, "s = SplitToSequence<axis=1>(x, i) y = SequenceAt(s, one)", ints(i=3, one=1)),
        graph(X, "e = SequenceEmpty() s = SequenceInsert(e, x) r = Relu(x) t = SequenceInsert(s, r) "
              "y = ConcatFromSequence<axis=1, new_axis=1>(t)"),
    ],
    "drop-empty-tensors": [graph(X, "e = Slice(x, z, z) r = Relu(x) y = Concat<axis=0>(e, r, x)", ints(z=[0]))],
    "additive-attention-mask": [graph("float[1,2,3,4] x, bool[3,3] m", "y = Attention<is_causal=1>(x, x, x, m)"),
        graph("float[1,3,8] x, bool[1,2,3,3] m", "y = Attention<q_num_heads=2, kv_num_heads=2>(x, x, x, m)")],
    "gathernd-to-gather": [
        graph("bool[3,4] x", "y = GatherND(x, i)", "int64[3,2] i = {0,1, -1,-2, 2,0}"),
        graph("bool[3,4,3] x, int64[2,2] i", "y = GatherND(x, i)"),
        graph("bool[3,4,3] x, int64[3,2,1] i", "y = GatherND<batch_dims=1>(x, i)"),
        graph("bool[2,3] x", "y = GatherND<batch_dims=1>(x, i)", "int64[2,1] i = {2, -3}"),
    ],
    "masked-scatter-to-where": [
        graph(X, f"{SELECT} g = GatherND(x, i) t = Log(g) u = Mul(t, zero) y = ScatterND(x, i, u)",
              "float zero = {0.5}"),
        graph(X, f"{SELECT} s = Shape<end=1>(i) u = Expand(zero, s) y = ScatterND(x, i, u)", "float zero = {0}"),
        graph(X + ", int64[3] m", "n = NonZero(m) i = Transpose(n) c = Shape<end=1>(i) s = Concat<axis=0>(c, r) "
              "u = Expand(k, s) y = ScatterND(x, i, u)", "float k = {7}, " + ints(r=[4, 3])),
    ],
    "trilu-to-where": [graph(X, "y = Trilu(x)"), graph("bool[3,4] x", "y = Trilu<upper=0>(x, k)", ints(k=-1))],
    "simplify-pad": [
        graph(X, 'y = Pad<mode="wrap">(x, p)', ints(p=[0, 2, 1, 0, 1, 0])),
        graph(X, 'y = Pad(x, p, "", a)', ints(p=[2, 1], a=[-2])),
        graph("int64[3,4] x", "y = Pad(x, p, v)", ints(p=[0, 2, 1, 1], v=7)),
        graph(X, 'y = Pad<mode="edge">(x, p)', ints(p=[0, 2, 1, 0, 1, 0])),
        graph(X, 'y = Pad<mode="reflect">(x, p)', ints(p=[0, -1, 1, 0, 1, -1])),
    ],
    "einsum-to-matmul": [graph(X, 'y = Einsum<equation="abc,abd->dc">(x, x)')],
    "expand-erf": [graph(X, "y = Erf(x)")],
    "expand-elementwise": [
        *(graph(X, f"y = {op}(x)") for op in ("Softsign", "Celu<alpha=0.7>", "Mish", "Shrink<bias=0.2>")),
        *(graph(X, f"y = {op}(x)") for op in ("Sinh", "Asinh", "Cosh")),
        *(graph(X, f"s = Sigmoid(x) y = {op}(s)") for op in ("Acos", "Asin", "Atanh", "Dropout")),
        graph(X, "y = IsInf(x)"),
        graph(X, "c = Cosh(x) y = Acosh(c)"),
        graph(X + ", float low", "y = Clip(x, low)"),
        graph("float[3,3] x, float[3] b", "y = Gemm<alpha=2.0, beta=0.5, transB=1>(x, x, b)"),
    ],
    "expand-reductions": [
        *(graph(X, f"s = Sigmoid(x) y = Reduce{op}<keepdims=0>(s, a)", ints(a=[0, -1]))
          for op in ("L1", "LogSum", "Prod", "SumSquare")),
        *(graph(X, f"y = CumSum<{a}>(x, a)", ints(a=-2))
          for a in ("exclusive=1", "reverse=1", "exclusive=1, reverse=1")),
    ],
    "lower-integer-operators": [
        *(graph("int64[3,4] x", f"y = {op}", ints(n=3)) for op in ("Neg(x)", "Sign(x)", "Pow(x, n)", "Transpose(x)")),
        graph("int64[3,4] x", "y = Gather(x, i)", ints(i=-1)),
        graph("int64[3,4] x", "h = OneHot<axis=1>(x, depth, values) y = Cast<to=1>(h)", ints(depth=2, values=[3, 5])),
        *(graph("bool[3,2] x, bool[2] z", f"y = {op}", ints(a=[1]))
          for op in ("Equal(x, z)", "ReduceMax(x, a)", "Cast<to=7>(x)")),
    ],
    "flatten-normalized-axes": [
        graph(X + ", float[4,3] s", f"y = {op}<axis=1>(x, s)") for op in ("LayerNormalization", "RMSNormalization")
    ],
    "lower-tensor-rank": [
        graph(SIX, "a = Reshape(x, s) b = Transpose<perm=[5,3,1,4,2,0]>(a) c = Tanh(b) y = Flatten(c)",
              ints(s=[2, 3, 2, 2, 3, 2])),
        graph(SIX, "a = Reshape(x, s) b = Sqrt(a) y = Flatten(b)", ints(s=[2, 3, 4, 3, 2])),
    ],
    "avoid-false-fusions": [
        graph(X, "c = Cast<to=1>(x) s = Sigmoid(x) r = Div(one, s) y = Mul(r, c)", "float one = {1}"),
        graph("int32[3,4] x", "d = Max(x, one) r = Div(one, d) y = Mul(r, x)", "int32 one = {1}"),
        graph(X, "u = ReduceMean(x, a) d = Sub(x, u) p = Pow(d, four) v = ReduceMean(p, a) e = Add(v, eps) s = Sqrt(e) "
              "n = Div(d, s) m = Mul(n, w) y = Add(m, w)",
              "float four = {4}, float eps = {0.1}, float[3] w = {1, 2, 3}, " + ints(a=[-1])),
    ],
    "unsigned-norm-scale": [
        graph("uint8[1,4,4] x", "a = DequantizeLinear(x, s, z) w = DequantizeLinear(q, s, o) "
              "n = LayerNormalization(a, w) y = QuantizeLinear(n, s, z)",
              "float s = {0.03}, uint8 z = {128}, int8 o = {0}, int8[4] q = {40, 30, -20, 50}"),
    ],
    "dequantize-vectors": [
        graph("uint8[1,4,4] x", "a = DequantizeLinear(x, s, z) w = DequantizeLinear(q, s, z) "
              "d = DequantizeLinear<axis=0>(i, each, zeros) b = Identity(d) "
              "n = LayerNormalization(a, w, b) y = QuantizeLinear(n, s, z)",
              "float s = {0.03}, uint8 z = {128}, uint8[4] q = {168, 158, 108, 178}, int32[4] i = {90, -70, 0, 20}, "
              "float[4] each = {0.01, 0.02, 0.01, 0.03}, int32[4] zeros = {0, 0, 0, 0}"),
    ],
    "split-pools": [
        graph(IMAGE, "y = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)"),
        graph(IMAGE, "y = AveragePool<kernel_shape=[3,3], pads=[2,2,2,2]>(x)"),
        graph(IMAGE, "y = AveragePool<kernel_shape=[2,3], dilations=[2,2], pads=[1,0,0,1]>(x)"),
        graph(IMAGE, "y = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)"),
        graph("float[1,2,4,5,6] x", 'y = MaxPool<kernel_shape=[2,2,3], strides=[2,1,2], auto_pad="SAME_LOWER">(x)'),
        graph("float[1,2,4,5,6] x", "y = LpPool<kernel_shape=[2,2,2], p=3>(x)"),
        since(21) + graph(IMAGE, "y = GlobalLpPool<p=3>(x)"),
    ],
    "simplify-convtranspose": [
        *(graph(f"{IMAGE}, float[3,2,3,3] w, float[2] b", f"y = ConvTranspose<{settings}>(x, w, b)")
          for settings in ("strides=[3,2], output_padding=[1,1]", "strides=[3,2], output_shape=[22,16]",
                           "dilations=[2,3], pads=[1,0,2,1]")),
        graph("float[2,8,9] x", "y = Col2Im<strides=[2,1], pads=[1,0,1,0]>(x, s, b)", ints(s=[5, 4], b=[2, 2])),
    ],
    "resample-by-axis": [
        *(graph(IMAGE, f'y = Resize<{settings}>(x, r, s)', f"float[4] s = {{1, 1, {scales}}}, {REGION}")
          for settings, scales in (('nearest_mode="ceil"', "0.6, 1.5"), ('mode="linear"', "1.5, 1.5"),
                                   ('mode="cubic", antialias=1', "0.6, 0.6"),
                                   (f'mode="linear", {CROP}, extrapolation_value=3.0', "2, 1"))),
        graph(IMAGE, 'y = Resize<axes=[3], nearest_mode="floor">(x, "", "", s)', ints(s=[9])),
        graph(IMAGE + ", int32[1,5,5,2] q", 'f = Cast<to=1>(q) g = Mul(f, k) y = GridSample<mode="nearest">(x, g)',
              "float k = {0.5}").replace("7,7", "4,8"),
        graph("float[2,2,3] x", "y = AffineGrid(x, s)", ints(s=[2, 3, 4, 5])),
    ],
    "fourier-to-matmul": [
        graph("float[2,6,5,1] x", 'y = DFT<onesided=1>(x, "", a)', ints(a=1)),
        graph("float[2,6,2] x", "y = DFT<inverse=1>(x, n)", ints(n=8)),
        graph("float[2,40,1] x, float[8] w", "y = STFT(x, n, w)", ints(n=4)),
    ],
    "unroll-rnn": [
        *(graph(f"float[3,2,4] x, float[{n},5,4] w, float[{n},5,5] r, float[{n},10] b, float[{n},2,5] h",
              f'{results} = RNN<hidden_size=5, direction="{way}">(x, w, r, b, "", h)')
        for n, way, results in ((1, "reverse", "y"), (2, "bidirectional", "y"), (2, "bidirectional", "all, y"))),
        *(since(27) + graph("float[2,3,8] x, float[2,3,4] k, float[2,2,2,2] p, float[2,3,4] d, float[2,3,1] b",
                f'y, s = LinearAttention<q_num_heads=4, kv_num_heads=2, update_rule="{rule}">(x, k, k{more})')
          for rule, more in (("linear", ""), ("delta", ', "", "", b'), ("gated_delta", ", p, d, b"))),
    ],
    "count-indices-from-start": [
        graph(X + ", int64[3,2,3] i", "y = GatherElements<axis=1>(x, i)"),
        graph(X + ", int64[3,1,3] i, float[3,1,3] u", "y = ScatterElements<axis=1>(x, i, u)"),
        graph(X + ", int64[1,2] i, float[1,3] u", "y = ScatterND(x, i, u)"),
    ],
    "scatter-to-where": [
        *(graph(X + ", int64[3,2,3] i, float[3,2,3] u", f'y = ScatterElements<axis=1, reduction="{each}">(x, i, u)')
          for each in ("add", "mul", "max")),
        graph("float[1,1,2] x, int64[1,1,2] i",
              "a = Abs(i) p = Add(a, o) y = MaxUnpool<kernel_shape=[3], strides=[3]>(x, p)", ints(o=[0, 3])),
        graph(X + ", int64[4,2] i, float[4,3] u", 'y = ScatterND<reduction="min">(x, i, u)'),
        *(graph(f"float[2,2,5,3] x, float[2,2,{n},3] u, int64[2] i", f"a = Abs(i) y = TensorScatter{mode}(x, u, a)")
          for n, mode in ((1, ""), (4, '<mode="circular">'))),
    ],
    "expand-layers": [
        graph(X + ", float[4,3] s", "n, m, i = LayerNormalization<axis=1>(x, s) p = Mul(n, i) y = Add(p, m)"),
        graph(X + ", float[3] s", "y = LayerNormalization(x, s, s)"),
        graph(X + ", float[4] s", "v = Abs(s) y = BatchNormalization(x, s, s, s, v)"),
        *(graph(f"float[{shape}] x, int64[3] i", f"a = Abs(i) y = ReverseSequence<{axes}>(x, a)")
          for shape, axes in (("4,3,2,2", "time_axis=0"), ("3,4", "time_axis=1, batch_axis=0"))),
        graph(X, "y = LpNormalization<p=1, axis=1>(x)"),
        graph(X, "y = CenterCropPad<axes=[1,2]>(x, s)", ints(s=[1, 6])),
        *(graph(f"float[{shape}] x, float[9,2] c, float[9,2] s", f"y = RotaryEmbedding<{settings}>(x, c, s, p)",
                "int64[1,3] p = {4, 0, 8}")
          for shape, settings in (("1,2,3,4", "interleaved=0"),
                                  ("1,3,12", "num_heads=2, interleaved=1, rotary_embedding_dim=4"))),
    ],
    "expand-losses": [
        graph("float[3,1] x", "y = LogSoftmax(x)"),
        graph("float[40000] x", "y = ReduceLogSumExp(x)"),
        *(graph(X + ", int64[3,3] i, float[4] w",
                f'l = Abs(i) k = Exp(w) y = SoftmaxCrossEntropyLoss<reduction="{each}", ignore_index=1>(x, l, k)')
          for each in ("none", "sum", "mean")),
    ],
    "expand-selections": [
        graph(X, "r = Round(x) y = ArgMax<axis=1, select_last_index=1>(r)"),
        graph(X, "y = Hardmax<axis=1>(x)"),
        graph(X, "y = Max(x)"),
        graph(X, "y = Clip(x, high, low)", "float high = {2}, float low = {1}"),
        graph("int64[3,4] x", "y = OneHot(x, depth, values)", "float[2] values = {1, 3}, " + ints(depth=2)),
    ],
    "widen-integers": [
        *(graph(f"{kind}[3,4] x, {kind}[4] z", f"y = {op}(x, z)")
          for kind in ("int8", "uint8") for op in ("Add", "Mul", "Max", "Less")),
        *(graph("uint32[3,4] x, uint32[4] z", f"y = {op}(x, z)") for op in ("Sub", "GreaterOrEqual", "Equal")),
        graph("uint8[3,4] x", "y = Cast<to=1>(x)"),
        graph("uint8[3,4] x, uint8[4] n", 'y = BitShift<direction="RIGHT">(x, n)'),
        graph("int32[3,4] x", "y = Div(x, d)", "int32 d = {2}"),
        graph("uint8[3,4] x", 'y = BitShift<direction="LEFT">(x, n)', "uint8[4] n = {0, 1, 4, 7}"),
        graph("int32[3,4] x", "m = Mul(x, k) y = Mod(m, d)", "int32 k = {30001}, int32[4] d = {7, -7, 91, 5000}"),
    ],
    "attention-expandedattention": [
        graph("float[1,3,8] x, float[1,2,2,4] p, bool[3,5] m",
              "y, k, v = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(x, x, x, m, p, p)"),
        graph("float[2,2,3,4] x, float[2,2,3,4] k, int64[2] i",
              'n = Abs(i) y = Attention<is_causal=1>(x, k, k, "", "", "", n)'),
    ],
    "highdimrtr-lowdimrtr": [
        graph("float[1,3,8,8] x", "a = Reshape(x, s) b = Transpose<perm=[0,1,3,5,2,4]>(a) y = Reshape(b, t)",
              ints(s=[1, 3, 4, 2, 4, 2], t=[1, 12, 4, 4])),
    ],
    "gelu-singlegelu": [GELU],
    "gelu-standardgelu": [GELU],
    "reciprocalmul-div": [
        graph(X, "p = Pow(x, two) v = ReduceMean(p, a) e = Add(v, two) s = Sqrt(e) r = Reciprocal(s) n = Mul(x, r) "
              "y = Mul(w, n)", "float two = {2}, float[3] w = {1, 2, 3}, " + ints(a=[-1])),
    ],
}  # fmt: skip
