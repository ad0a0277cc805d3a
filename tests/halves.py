"""Models that half precision breaks, and the simulator's word on what is made of them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from models import parse
from proving import weighted

SHAPES = {"w": (16,), "b": (16,), "up": (16, 16), "down": (16, 16)}
RMS = "[square] q = Pow(h, two) m = ReduceMean(q, last) e = Add(m, eps) r = Sqrt(e) n = Div(h, r) y = Mul(n, w)"
NORMS = {
    "rms": RMS,
    "rms by a reciprocal": RMS.replace("n = Div(h, r)", "i = Div(one, r) n = Mul(h, i)"),
    "rms by a power": RMS.replace("r = Sqrt(e) n = Div(h, r)", "i = Pow(e, root) n = Mul(i, h)"),
    "layer": """u = ReduceMean(h, last) d = Sub(h, u) [square] q = Mul(d, d) m = ReduceMean(q, last) e = Add(m, eps)
        r = Sqrt(e) y = Div(d, r)""",
    "l2": "[square] r = ReduceL2(h, last) c = Max(r, eps) y = Div(h, c)",
    "deviation": "[square] q = Mul(h, h) m = ReduceMean(q, last) r = Sqrt(m) y = Add(h, r)",
}
STREAM = """a = MatMul(h, up) g = Relu(a) k = Mul(down, gain) d = MatMul(g, k) [stream] s = Add(h, d)
    y = LayerNormalization(s, w, b)"""


def scaled(nodes, gain):
    """The nodes read h, which is the input times the gain, and give y."""
    text = f"""g (float[1,4,16] x) => (float[1,4,16] y)
    <float gain = {{{gain}}}, float one = {{1}}, float two = {{2}}, float root = {{-0.5}}, float eps = {{1e-6}},
     int64[1] last = {{-1}}> {{ [gain] h = Mul(x, gain) {nodes} }}"""
    return weighted(parse(text, 21), SHAPES)


def masked(lowest):
    return f"""g (float[1,4,4] x, float[1,4,4] mask) => (float[1,4,4] y)
    <float one = {{1}}, float lowest = {{{lowest}}}>
    {{ hidden = Sub(one, mask) [bias] bias = Mul(hidden, lowest) s = Add(x, bias) [weigh] y = Softmax(s) }}"""


def data(path="data.npz", count=3, shape=(1, 4, 16), **more):
    np.savez(path, x=np.random.default_rng(1).standard_normal((count, *shape), np.float32), **more)
    return path


def on_npu(reference, model, inputs):
    """The partitions, the nodes left on the CPU, and the lowest signal-to-noise ratio."""
    script = Path(__file__).with_name("on_npu.py")
    subprocess.run([sys.executable, script, reference, model, inputs, "npu.json"], capture_output=True, check=True)
    found = json.loads(Path("npu.json").read_text())
    return found["partitions"], found["cpu"], min(each["snr_db"] for each in found["outputs"].values())
