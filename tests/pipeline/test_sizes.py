"""One model at several sizes, and one side of a model whose shapes depend on its data."""

import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import simulator
from command import console, onnxfit
from models import parse, saved

ANY_LENGTH = """g (float[1,n,32] x) => (float[1,n,32] y) {
    a = MatMul(x, w1)  b = Tanh(a)  e = Erf(b)  y = MatMul(e, w2)
}"""
SPEAKER = """g (float[1,32,n] x) => (float[1,1,m] sound, float[1,1,n] loudness)
<int64 zero = {0}, int64 one = {1}, int64[1] time = {2}, float stretch = {3}> {
    h = Conv(x, c1)  loudness = Conv(h, c3)  long = Sigmoid(loudness)  sum = ReduceSum<keepdims = 0>(long)
    seconds = Mul(sum, stretch)  frames = Cast<to = 7>(seconds)  all = Range(zero, frames, one)
    sizes = Shape(x)  n = Gather(sizes, time)  places = Mod(all, n)  spread = Gather<axis = 2>(h, places)
    noise = RandomNormalLike(spread)  quiet = Sub(noise, noise)  z = Add(spread, quiet)
    up = Conv(z, c2)  t = Tanh(up)  both = Add(t, z)  sound = Conv(both, c3)
}"""
QUICK = ("ep=qnn", "--no-on-device", "--no-estimate", "-o", "out.onnx")
BUCKETS = "+buckets.n=[24,8]"


def weighted(text):
    model, random = parse(text, 17), np.random.default_rng(0)
    shapes = {"w1": (32, 32), "w2": (32, 32), "c1": (32, 32, 1), "c2": (32, 32, 1), "c3": (1, 32, 1)}
    for name in (name for name in shapes if name in text):
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.float32(random.normal(size=shapes[name]) / 6), name)
        )
    return saved(model)


def data(*shape):
    np.savez("data.npz", x=np.float32(np.random.default_rng(1).normal(size=(12, 1, *shape))))
    return "--data", "data.npz"


def test_each_bucket_is_whole_and_the_printed_lines_pick_the_smallest_that_fits():
    job = onnxfit("build", model := weighted(ANY_LENGTH), BUCKETS, *QUICK).job
    assert job["components"] == {"8": "out.8.onnx", "24": "out.24.onnx"} and job["files"][-1] == "out.onnx.lock.json"
    simulator.keep_loaded()
    names = {}
    exec("\n".join(line for line in job["usage"].splitlines() if "register_" not in line), names)
    assert [names["smallest_for"](length)[0] for length in (1, 8, 9, 24)] == [8, 8, 24, 24]
    for size, session in names["sessions"].items():
        feed = {"x": np.float32(np.random.default_rng(0).normal(size=(1, size, 32)))}
        assert simulator.is_right(simulator.on_cpu(model, feed)[0], session.run(None, feed)[0])


@pytest.mark.slow
def test_buckets_have_one_calibration_one_plan_and_one_binary():
    words = ("build", weighted(ANY_LENGTH), "ep=qnn", BUCKETS, *data(16, 32), "quantize=auto", "build.objective=size")
    result = onnxfit(*words, "-o", "out.onnx")
    assert result.job["error"] is None and result.ran.count("calibrate") == 1
    assert onnxfit(*words, "--context", "save.share_weights=true", "-o", "shared.onnx").status == 0
    assert len([*Path().glob("*.bin")]) == 1
    small, large = json.loads(Path("out.onnx.lock.json").read_text())["components"].values()
    assert [small["quantization"][key] for key in ("plan", "calibration")] == [
        large["quantization"][key] for key in ("plan", "calibration")
    ]
    assert console("rebuild", "out.onnx.lock.json", "-o", "again/out.onnx", "cache.dir=other").status == 0


def test_analyze_names_the_cut_and_its_command_builds_the_side_after_it():
    printed = console("analyze", model := weighted(SPEAKER), "ep=qnn").stdout
    (line,) = [each for each in printed.splitlines() if "onnxfit build" in each]
    assert shlex.split(line)[-2:] == ["cut.at=[z]", "+shapes.cut_length=128"]
    job = onnxfit(*shlex.split(line)[1:], *QUICK).job
    assert job["components"] == {"after": "out.after.onnx", "before": "out.before.onnx"}
    assert (job["analysis"][0]["partitions"], job["analysis"][0]["lint"]["passed"]) == (1, True)
    assert "before = ort.InferenceSession('out.before.onnx', providers=['CPUExecutionProvider'])" in job["usage"]

    feed = {"x": np.float32(np.random.default_rng(0).normal(size=(1, 32, 20)))}
    sound, loudness = simulator.on_cpu(model, feed)
    z, also_loudness = ort.InferenceSession("out.before.onnx").run(["z", "loudness"], feed)
    (padded,) = ort.InferenceSession("out.after.onnx").run(
        None, {"z": np.pad(z, [(0, 0), (0, 0), (0, 128 - z.shape[2])])}
    )
    np.testing.assert_allclose(padded[..., : z.shape[2]], sound, atol=1e-5)
    np.testing.assert_allclose(also_loudness, loudness, atol=1e-5)


@pytest.mark.slow
def test_the_side_after_a_cut_is_calibrated_on_what_the_other_gives():
    words = ("cut.at=[z]", "+buckets.cut_length=[16,48]", "quantize=w8a16", *data(32, 20), "ep=qnn", "-o", "out.onnx")
    job = onnxfit("build", weighted(SPEAKER), *words, "--html", "page.html").job
    assert job["error"] is None and [*job["components"]] == ["16", "48", "before"]
    assert all(job["by_component"][name]["verification"]["device"]["snr_db"] > 30 for name in ("16", "48"))
    assert console("rebuild", "out.onnx.lock.json", "-o", "again/out.onnx", "cache.dir=other").status == 0
    assert (
        onnxfit("build", "model.onnx", *words[2:], "cut.at=[z]", "+shapes.cut_length=16", "quantize=auto").status == 0
    )


@pytest.mark.slow
def test_the_side_before_a_cut_is_built_too():
    job = onnxfit("build", weighted(ANY_LENGTH), "cut.at=[b]", "cut.side=before", BUCKETS, *QUICK).job
    assert job["error"] is None and [*job["components"]] == ["8", "24", "after"]
    assert [node.op_type for node in onnx.load("out.after.onnx").graph.node] == ["Erf", "MatMul"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["cut.at=[spraed]"], "did you mean spread?"),
        (["cut.at=[t]"], "both sides need z"),
        (["cut.at=[sound]"], "nothing is computed from"),
        (["cut.at=[z]"], "add +shapes.cut_length=N"),
        (["cut.side=before"], "cut.side needs cut.at"),
        (["+buckets.n=[]"], "a list of 1 to 32 sizes"),
        (["+buckets.n=[8,0]"], "a list of 1 to 32 sizes"),
        (["+buckets.m=[8]"], "no dimension of that name"),
        (["+buckets.n=[8]", "+shapes.n=8"], "in both shapes and buckets"),
        (["+buckets.n=[8]", "+buckets.m=[8,9]"], "differ in length"),
    ],
)
def test_what_cannot_be_done_is_refused(words, cause):
    result = console("build", weighted(SPEAKER), *words, *QUICK)
    assert result.status == 2 and cause in result.stderr and not [*Path().glob("out*")]
