"""Models that take a camera's bytes, or 32-bit ids."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import console, onnxfit
from encoders import classifier, encoder
from models import saved
from PIL import Image
from rewriting import outputs

BYTES = np.random.default_rng(0).integers(256, size=(8, 1, 16, 16, 3), dtype=np.uint8)
MEAN, STD = np.array([0.2, 0.5, 0.7]), np.array([0.1, 0.3, 0.5])
STATISTICS = ("data.mean=[0.2,0.5,0.7]", "data.std=[0.1,0.3,0.5]")
CAMERA = ("io.layout=nhwc", "io.dtype=uint8")
BUILD = ("build", "model.onnx", "-o", "out.onnx")


def normalized(pixels):
    return np.float32((pixels / 255 - MEAN) / STD).swapaxes(-1, -3).swapaxes(-1, -2)


def assert_is_like_the_original(given, tolerance=1e-5):
    (expected,) = outputs(onnx.load("model.onnx"), {"x": normalized(BYTES[0])})
    np.testing.assert_allclose(outputs(onnx.load("out.onnx"), {"x": given})[0], expected, atol=tolerance)


@pytest.mark.parametrize(
    ("keys", "given"),
    [
        (CAMERA, BYTES[0]),
        (CAMERA[:1], normalized(BYTES[0]).transpose(0, 2, 3, 1)),
        (CAMERA[1:], BYTES[0].transpose(0, 3, 1, 2)),
    ],
)
def test_the_new_input_gives_what_the_old_one_did(keys, given):
    saved(classifier())
    assert onnxfit(*BUILD, "ep=cpu", *keys, *STATISTICS).status == 0
    assert_is_like_the_original(given)
    assert onnxfit("rebuild", "out.onnx.lock.json", "-o", "again.onnx").status == 0


def test_the_normalization_is_that_of_the_preprocessor_beside_the_model():
    settings = {"image_processor_type": "ViTImageProcessor", "image_mean": [*MEAN], "image_std": [*STD]}
    Path("preprocessor_config.json").write_text(json.dumps(settings))
    saved(classifier())
    assert not any("ImageNet" in note for note in onnxfit(*BUILD, "ep=cpu", *CAMERA).job["notes"])
    assert_is_like_the_original(BYTES[0])


def test_images_bytes_and_the_floats_of_the_old_input_are_the_same_samples():
    saved(classifier())
    Path("images").mkdir()
    for number, pixels in enumerate(BYTES):
        Image.fromarray(pixels[0]).save(f"images/{number}.png")
    np.savez("bytes.npz", x=BYTES)
    np.savez("floats.npz", x=normalized(BYTES))
    for data in ("images", "bytes.npz", "floats.npz"):
        assert onnxfit(*BUILD, "ep=cpu", *CAMERA, *STATISTICS, "--data", data, f"data.save=fed/{data}").status == 0
        np.testing.assert_array_equal(np.load(f"fed/{data}/0003.npz")["x"], BYTES[2], strict=True)


@pytest.mark.parametrize(("white", "cause"), [(1, "do not seem to be normalized as"), (255, "no byte gives")])
def test_floats_that_were_normalized_otherwise_are_refused(white, cause):
    saved(classifier())
    np.savez("floats.npz", x=np.float32(BYTES.transpose(0, 1, 4, 2, 3) / 255 * white))
    result = console(*BUILD, "ep=cpu", *CAMERA, "--data", "floats.npz")
    assert result.status == 2 and cause in result.stderr and "data.mean" in result.stderr


@pytest.mark.parametrize(("model", "key"), [(encoder(1), "io.layout=nhwc"), (classifier(), "io.ids=int32")])
def test_a_key_for_an_input_that_the_model_lacks_is_refused(model, key):
    result = console("build", saved(model), "ep=cpu", key)
    assert result.status == 2 and "it has none" in result.stderr


def test_ids_become_int32_for_a_lookup_and_stay_int64_for_other_readers():
    text = """g (int64[1,4] ids) => (float[4,1] y, int64[1,4] z) <float[3,1] table = {5, 6, 7}, int64[1] flat = {4}>
        { f = Reshape(ids, flat) y = Gather(table, f) z = Add(ids, ids) }"""
    np.savez("ids.npz", ids=[[2, 0, 1, 2]])
    assert onnxfit("build", saved(text), "ep=cpu", "io.ids=int32", "--data", "ids.npz", "-o", "out.onnx").status == 0
    rows, doubled = outputs(onnx.load("out.onnx"), {"ids": np.int32([[2, 0, 1, 2]])})
    assert rows.ravel().tolist() == [7, 5, 6, 7] and doubled.dtype == np.int64 and doubled.tolist() == [[4, 0, 2, 4]]


@pytest.mark.parametrize(
    ("chip", "scheme"),
    [
        ("qcs6490", "w8a8"),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [("qcs6490", "w8a16"), ("x_elite", "none"), ("x_elite", "w8a8")]
        ),
    ],
)
@pytest.mark.parametrize("has_bytes_already", [False, True])
def test_nothing_is_left_on_the_cpu(chip, scheme, has_bytes_already):
    own = "t = Transpose<perm=[0,3,1,2]>(pixels) f = Cast<to=1>(t) x = Div(f, white)"
    saved(classifier(16, "uint8[1,16,16,3] pixels", own) if has_bytes_already else classifier())
    np.save("bytes.npy", BYTES)
    words = [*BUILD, f"ep.chip={chip}", f"quantize={scheme}", "--data", "bytes.npy", "verify.min_snr_db=25"]
    job = onnxfit(*words, *(() if has_bytes_already else CAMERA)).job
    assert job["exit_code"] == 0 and job["analysis"][0]["lint"]["passed"] and job["verification"]["device"]["passed"]
    edges = "+ep.options.offload_graph_io_quantization=0"
    compiled = onnxfit("analyze", "out.onnx", f"ep.chip={chip}", edges, "--compile").analysis
    assert compiled["lint"]["passed"] and compiled["partitions"] == 1


def test_the_report_says_what_channels_last_would_gain():
    saved(classifier(224))
    words = [*BUILD, "ep=qnn", "--no-verify"]
    before, after = (onnxfit(*words, *more).job["estimate"] for more in ([], CAMERA[:1]))
    assert before["nhwc_gain_ms"] == pytest.approx(before["ms"] - after["ms"], rel=0.5) and not after["nhwc_gain_ms"]
    assert "io.layout=nhwc would take" in console(*words).stdout
