"""Small text encoders and image classifiers, as exporters write them."""

from models import parse
from proving import weighted

LAYER = """
    q# = MatMul(h#, wq#) qb# = Add(bq#, q#) qr# = Reshape(qb#, by_head) qt# = Transpose<perm=[0,2,1,3]>(qr#)
    k# = MatMul(h#, wk#) kb# = Add(k#, bk#) kr# = Reshape(kb#, by_head) kt# = Transpose<perm=[0,2,3,1]>(kr#)
    v# = MatMul(h#, wv#) vb# = Add(v#, bv#) vr# = Reshape(vb#, by_head) vt# = Transpose<perm=[0,2,1,3]>(vr#)
    s# = MatMul(qt#, kt#) l# = Mul(s#, scale) m# = Add(l#, mask) p# = Softmax<axis=-1>(m#) o# = MatMul(p#, vt#)
    ot# = Transpose<perm=[0,2,1,3]>(o#) or# = Reshape(ot#, whole) a# = Add(h#, or#) n# = LayerNormalization(a#, g#, b#)
    u# = MatMul(n#, up#) ub# = Add(u#, bu#) r# = Relu(ub#) d# = MatMul(r#, down#) j# = Add(n#, d#)
    h@ = LayerNormalization(j#, gg#, bb#)"""


def encoder(layers=2, tokens=8, width=32, heads=4, rows=300, layer=LAYER):
    shapes = {"table": (rows, width)}
    for n in range(layers):
        shapes |= {f"{name}{n}": (width, width) for name in ("wq", "wk", "wv")}
        shapes |= {f"{name}{n}": (width,) for name in ("bq", "bk", "bv", "g", "b", "gg", "bb")}
        shapes |= {f"up{n}": (width, 4 * width), f"bu{n}": (4 * width,), f"down{n}": (4 * width, width)}
    nodes = " ".join(layer.replace("#", str(n)).replace("@", str(n + 1)) for n in range(layers))
    text = f"""g (int64[1,{tokens}] ids, float[1,1,1,{tokens}] mask) => (float[1,{tokens},{width}] h{layers})
    <float scale = {{0.125}}, int64[4] by_head = {{1,{tokens},{heads},{width // heads}}},
     int64[3] whole = {{1,{tokens},{width}}}> {{ h0 = Gather(table, ids) {nodes} }}"""
    return weighted(parse(text), shapes)


def classifier(side=16, inputs=None, first="", width=32):
    text = f"""g ({inputs or f"float[1,3,{side},{side}] x"}) => (float[1,{width}] y) <float white = {{255}}> {{ {first}
        c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, k, b) r = Relu(c) d = Conv(r, l, e) s = Relu(d)
        g = GlobalAveragePool(s) y = Flatten(g) }}"""
    return weighted(parse(text), {"k": (width, 3, 3, 3), "b": (width,), "l": (width, width, 3, 3), "e": (width,)})
