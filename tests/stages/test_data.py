"""What `--data` makes of the user's files."""

import json
from pathlib import Path

import numpy as np
import pytest
from command import onnxfit
from models import saved, stored
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from onnxfit.stages.errors import BadInput
from onnxfit.stages.model.records import File
from onnxfit.stages.samples.data.read import read
from onnxfit.stages.samples.records import ImageSettings
from onnxfit.stages.samples.running import stored as decoded

X = "g (float[2,3] x) => (float[2,3] y) { y = Neg(x) }"
TEXT = "g (int64[1,4] input_ids, int32[1,4] attention_mask) => (int64[1,4] y) { y = Neg(input_ids) }"


def samples(workspace, model, kind, *paths, settings=None, limit=100, **image):
    files, side = tuple(File(Path(path), "", "") for path in paths), settings and File(Path(settings), "", "")
    found = read(workspace, stored(workspace, model).structure, kind, files, side, ImageSettings(**image), limit)
    return [*decoded(workspace, found.samples)]


def takes(kind):
    return f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}"


def tokenizer(path="tokenizer.json"):
    made = Tokenizer(models.WordLevel({"?": 0, "a": 1, "cat": 2, "café": 3, "<pad>": 9}, "?"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    made.save(str(path))
    return path


@pytest.mark.parametrize(("shape", "count"), [((2, 3), 1), ((1, 2, 3), 1), ((5, 2, 3), 5), ((8, 3), 4)])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, lambda array: array.astype(">f4")])
def test_an_npz_has_one_sample_or_many(workspace, shape, count, form):
    array = np.arange(count * 6, dtype=np.float32).reshape(shape)
    np.savez_compressed("in.npz", x=form(array), unused=np.zeros(1))
    found = [each["x"] for each in samples(workspace, X, "npz", "in.npz")]
    np.testing.assert_array_equal(found, array.reshape(count, 2, 3), strict=True)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"z": np.zeros(1)}, "no array for the input 'x', and the model has no input 'z'"),
        ({"x": np.zeros((2, 3))}, "'x' is float64, but the model takes float32"),
        ({"x": np.zeros((4, 2), np.float32)}, r"'x' has shape \[4, 2\]"),
        ({"x": np.zeros((0, 2, 3), np.float32)}, "has no samples"),
        ({"x": np.array([{}])}, "plain arrays"),
    ],
)
def test_a_wrong_npz_is_bad_input(workspace, arrays, cause):
    np.savez("in.npz", **arrays)
    with pytest.raises(BadInput, match=cause):
        samples(workspace, X, "npz", "in.npz")


def test_arrays_must_have_as_many_samples(workspace):
    np.savez("in.npz", input_ids=np.ones((3, 1, 4), np.int64), attention_mask=np.ones((2, 1, 4), np.int32))
    with pytest.raises(BadInput, match="'input_ids' has 3, 'attention_mask' has 2"):
        samples(workspace, TEXT, "npz", "in.npz")


@pytest.mark.parametrize(
    "content", [b"a cat\n\ncaf\xc3\xa9 a a a cat", b"\xef\xbb\xbfa cat\r\ncaf\xc3\xa9 a a a cat\r\n"]
)
def test_text_is_padded_and_cut_to_the_models_shapes(workspace, content):
    Path("in.txt").write_bytes(content)
    first, second = samples(workspace, TEXT, "text", "in.txt", settings=tokenizer())
    assert (first["input_ids"].tolist(), first["attention_mask"].tolist()) == ([[1, 2, 9, 9]], [[1, 1, 0, 0]])
    assert second["input_ids"].tolist() == [[3, 1, 1, 1]] and second["attention_mask"].dtype == np.int32


@pytest.mark.parametrize(
    ("model", "encoding", "cause"), [(TEXT, "utf-16", "UTF-8"), (TEXT, "cp1252", "UTF-8"), (X, "utf-8", "input 'x'")]
)
def test_text_that_cannot_serve_is_bad_input(workspace, model, encoding, cause):
    Path("in.txt").write_text("a café", encoding=encoding)
    with pytest.raises(BadInput, match=cause):
        samples(workspace, model, "text", "in.txt", settings=tokenizer())


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "CMYK"])
def test_an_image_is_normalized_as_for_imagenet(workspace, mode):
    Image.new("RGB", (9, 7), (255, 0, 51)).convert(mode).save("in.tif")
    (sample,) = samples(workspace, takes("float[1,3,4,5]"), "images", "in.tif")
    assert sample["x"].shape == (1, 3, 4, 5)
    assert sample["x"][0, :, 2, 2] == pytest.approx([0.515 / 0.229, -0.456 / 0.224, -0.206 / 0.225])


def test_the_preprocessor_crops_and_the_user_overrules_it(workspace):
    pixels = np.zeros((8, 24, 3), np.uint8)
    pixels[:, 8:16] = 255
    Image.fromarray(pixels).save("in.png")
    how = {"size": {"shortest_edge": 8}, "crop_size": 4, "do_center_crop": True, "image_mean": 0.5, "image_std": 0.25}
    Path("how.json").write_text(json.dumps(how))
    given = (workspace, takes("float[n,3,h,w]"), "images", "in.png")
    np.testing.assert_array_equal(samples(*given, settings="how.json")[0]["x"], np.full((1, 3, 4, 4), 2))
    assert set(samples(*given, settings="how.json", mean=[0.0], std=[1.0])[0]["x"].flat) == {1}


def test_bytes_with_their_channels_last_fill_a_batch(workspace):
    for shade in (10, 20, 30):
        Image.new("L", (4, 4), shade).save(f"{shade}.png")
    found = samples(workspace, takes("uint8[2,4,4,3]"), "images", "10.png", "20.png", "30.png")
    assert [each["x"][:, 0, 0, 2].tolist() for each in found] == [[10, 20], [30, 30]]


def test_a_damaged_image_is_bad_input(workspace):
    Path("in.png").write_bytes(b"\x89PNG")
    with pytest.raises(BadInput, match=r"in\.png: not a readable image"):
        samples(workspace, takes("float[1,3,4,4]"), "images", "in.png")


def test_the_tokenizer_is_found_above_an_onnx_folder():
    Path("repo/onnx").mkdir(parents=True)
    model = saved(TEXT, "repo/onnx/model.onnx")
    Path("lines.txt").write_text("a cat\na\n")
    assert "data.tokenizer" in onnxfit("verify", model, model, "--data", "lines.txt").job["error"]
    tokenizer("repo/tokenizer.json")
    found = onnxfit("verify", model, model, "--data", "lines.txt").job["verification"]
    assert (found["passed"], found["trials"], found["inputs"]) == (True, 2, "data")


def test_a_folder_is_read_up_to_the_limit_and_keyed_by_content():
    Path("data").mkdir()
    for number in range(3):
        np.savez(f"data/{number}.npz", x=np.full((2, 2, 3), number, np.float32))
    words = ["optimize", saved(X), "data.limit=5", "--data"]
    job = onnxfit(*words, "data").job
    assert job["verification"]["trials"] == 5 and "Only the first 5 samples" in job["notes"][0]
    Path("data").rename("moved")
    assert set(onnxfit(*words, "moved").ran) <= {"digest"}
    assert onnxfit("optimize", "model.onnx").job["verification"]["inputs"] == "seeded"
