"""What `--data` makes of the user's files."""

import json
import os
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import soundfile
from command import onnxfit, spawn
from models import saved, stored
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from onnxfit.stages.errors import BadInput
from onnxfit.stages.model.records import File
from onnxfit.stages.samples.data.read import read
from onnxfit.stages.samples.records import DataFile, DataSettings
from onnxfit.stages.samples.running import stored as decoded

X = "g (float[2,3] x) => (float[2,3] y) { y = Neg(x) }"
TEXT = "g (int64[1,4] input_ids, int32[1,4] attention_mask) => (int64[1,4] y) { y = Neg(input_ids) }"


def reading(workspace, model, kind, *paths, settings=None, **more):
    files = tuple(DataFile(File(Path(path), "", ""), Path(path).suffix) for path in paths)
    side = settings and File(Path(settings), "", "")
    given = DataSettings(tokenizer=side, preprocessor=side, **more)
    return read(workspace, stored(workspace, model).structure, kind, files, given)


def samples(workspace, *arguments, **settings):
    return [*decoded(workspace, reading(workspace, *arguments, **settings).samples)]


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
    found = [each["x"] for each in samples(workspace, X, "arrays", "in.npz")]
    np.testing.assert_array_equal(found, array.reshape(count, 2, 3), strict=True)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"z": np.zeros(1)}, "no array for the input 'x', and the model has no input 'z'"),
        ({"x": np.full((2, 3), 1e300)}, "'x' is float64, but the model takes float32, which cannot hold 1e"),
        ({"x": np.full((2, 3), 200, np.uint8)}, "pixels that have yet to be normalized"),
        ({"x": np.zeros((4, 2), np.float32)}, r"'x' has shape \[4, 2\]"),
        ({"x": np.zeros((0, 2, 3), np.float32)}, "has no samples"),
        ({"x": np.array([{}])}, "plain arrays"),
    ],
)
def test_a_wrong_npz_is_bad_input(workspace, arrays, cause):
    np.savez("in.npz", **arrays)
    with pytest.raises(BadInput, match=cause):
        samples(workspace, X, "arrays", "in.npz")


def test_arrays_must_have_as_many_samples(workspace):
    np.savez("in.npz", input_ids=np.ones((3, 1, 4), np.int64), attention_mask=np.ones((2, 1, 4), np.int32))
    with pytest.raises(BadInput, match="'input_ids' has 3, 'attention_mask' has 2"):
        samples(workspace, TEXT, "arrays", "in.npz")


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
    assert job["verification"]["trials"] == 5 and "5 samples are used, spread over all 6" in job["notes"][0]
    Path("data").rename("moved")
    assert set(onnxfit(*words, "moved").ran) <= {"digest"}
    assert onnxfit("optimize", "model.onnx").job["verification"]["inputs"] == "seeded"


PAIR = "g (int64[1,6] input_ids, int64[1,6] token_type_ids) => (int64[1,6] y) { y = Neg(input_ids) }"
TABLES = {
    "plain.csv": 'id,text,label\n1,"a, cat",0\n2,café,1\n',
    "excel.csv": "\ufeffid;text;label;\r\n1;a, cat;0;\r\n;;;\r\n2; café ;1;\r\n",
    "no_header.csv": '1,"a, cat",0\n2,café,1',
    "quoted.tsv": 'text\tlabel\n"a, cat"\t0\ncafé\t1\n',
    "lines.jsonl": '{"id": 1, "text": "a, cat"}\n\n{"id": 2, "text": "caf\\u00e9"}\n{"id": 3, "text": null}',
    "array.json": '[{"text": "a, cat"}, {"text": "café"}]',
}


@pytest.mark.parametrize("name", [*TABLES, "rows.parquet"])
def test_the_only_text_column_of_a_table_is_the_input(workspace, name):
    if name in TABLES:
        Path(name).write_bytes(TABLES[name].encode())
    else:
        pyarrow.parquet.write_table(pyarrow.table({"id": [1, 2], "text": ["a, cat", "café"]}), name)
    found = samples(workspace, TEXT, "tables", name, settings=tokenizer())
    assert [each["input_ids"].tolist() for each in found] == [[[1, 0, 2, 9]], [[3, 9, 9, 9]]]


def test_two_columns_are_a_pair_and_names_of_labels_are_numbered(workspace):
    Path("in.csv").write_text("query,passage,verdict\na,cat cat,yes\ncat,a,no\n")
    given = (workspace, PAIR, "tables", "in.csv")
    with pytest.raises(BadInput, match=r"several columns of text: query, passage, verdict; .* data.columns=\[query\]"):
        reading(*given, settings=tokenizer())
    found = reading(*given, settings=tokenizer(), columns=("query", "passage"), labels="verdict")
    first, _ = decoded(workspace, found.samples)
    assert (first["input_ids"].tolist(), first["token_type_ids"].tolist()) == (
        [[1, 2, 2, 9, 9, 9]],
        [[0, 1, 1, 0, 0, 0]],
    )
    assert (found.labels, found.classes, found.names) == (((1,), (0,)), 2, ("line 2", "line 3"))

    Path("config.json").write_text('{"id2label": {"0": "YES", "1": "NO"}}')
    config = File(Path("config.json"), "", "")
    assert reading(*given, settings=tokenizer(), columns=("query",), labels="verdict", model_config=config).labels == (
        (0,),
        (1,),
    )


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in.csv", "Reviews\ntext,label\na,1\n", "line 2: it has 2 cells, and the first row has 1"),
        ("in.csv", 'text\n"a cat\na\n', "not CSV"),
        ("in.csv", "text,text\na,cat\n", "two columns are called 'text'"),
        ("in.jsonl", '{"text": "a"}\n{"text": \n', "line 2: not JSON"),
        ("in.parquet", "text", "not a Parquet file"),
    ],
)
def test_a_damaged_table_is_bad_input(workspace, name, content, cause):
    Path(name).write_text(content)
    with pytest.raises(BadInput, match=cause):
        reading(workspace, TEXT, "tables", name, settings=tokenizer())


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in.csv", "text,label\na,1\ncat,#DIV/0!\n", "line 3: its 'label' is '#DIV/0!', and other labels are numbers"),
        ("in.jsonl", '{"text": "a", "label": NaN}', "one of them is nan"),
    ],
)
def test_a_label_that_is_no_number_among_numbers_is_no_class(workspace, name, content, cause):
    Path(name).write_text(content)
    with pytest.raises(BadInput, match=cause):
        reading(workspace, TEXT, "tables", name, settings=tokenizer(), labels="label")


def test_a_row_without_its_label_is_left_out_and_counted(workspace):
    Path("in.csv").write_text("text,score\na,-0.5\ncat,\na cat,2\n")
    found = reading(workspace, TEXT, "tables", "in.csv", settings=tokenizer(), labels="score")
    assert found.labels == ((-0.5,), (2,)) and any("1 of its rows" in note for note in found.notes)


def test_columns_of_numbers_are_features_or_inputs_by_name(workspace):
    Path("in.csv").write_text("name,a,b,label\nfirst,1,2.5,0\n")
    assert samples(workspace, takes("float[1,2]"), "tables", "in.csv", labels="label")[0]["x"].tolist() == [[1, 2.5]]
    Path("in.jsonl").write_text('{"input_ids": [1, 2, 3, 4], "attention_mask": [1, 1, 0, 0], "text": "a"}')
    assert samples(workspace, TEXT, "tables", "in.jsonl")[0]["attention_mask"].tolist() == [[1, 1, 0, 0]]


def test_roberta_counts_positions_from_after_its_padding(workspace):
    made = Tokenizer(models.WordLevel({"<s>": 0, "<pad>": 1, "</s>": 2, "a": 3}, "a"))
    ends = {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]}
    ends |= {"trim_offsets": True, "add_prefix_space": False}
    Path("roberta.json").write_text(json.dumps(json.loads(made.to_str()) | {"post_processor": ends}))
    Path("in.txt").write_text("a")
    model = TEXT.replace("attention_mask", "position_ids")
    found = (samples(workspace, model, "text", "in.txt", settings=each)[0] for each in ("roberta.json", tokenizer()))
    assert [each["position_ids"].tolist() for each in found] == [[[2, 3, 4, 1]], [[0, 1, 2, 3]]]


def test_arrays_as_numpy_saves_them_by_default(workspace):
    rows = np.arange(12.0).reshape(2, 2, 3)
    np.savez("lone.npz", rows)
    np.save("plain.npy", rows.astype(np.int32))
    for name in ("lone.npz", "plain.npy"):
        found = [each["x"] for each in samples(workspace, X, "arrays", name)]
        np.testing.assert_array_equal(found, rows.astype(np.float32), strict=True)
    assert samples(workspace, takes("float[1,2,2,3]"), "arrays", "plain.npy")[0]["x"].shape == (1, 2, 2, 3)

    np.savez("rate.npz", x=rows, rate=16000, answer=[1, 0])
    found = reading(workspace, X.replace(" x)", " x, int32 rate)"), "arrays", "rate.npz", labels="answer")
    assert [each["rate"].item() for each in decoded(workspace, found.samples)] == [16000] * 2
    assert found.labels == ((1,), (0,))
    with pytest.raises(BadInput, match=r"cannot hold 0\.5"):
        np.save("halves.npy", rows / 2)
        samples(workspace, takes("int64[2,3]"), "arrays", "halves.npy")


@pytest.mark.parametrize("is_first_class", [lambda place: place < 500, lambda place: place % 2 == 0])
def test_samples_are_spread_over_data_that_is_sorted_or_alternates(workspace, is_first_class):
    np.save("in.npy", np.float32([[is_first_class(place)] for place in range(1000)]))
    found = samples(workspace, takes("float[1]"), "arrays", "in.npy")
    assert len(found) == 100 and 40 <= sum(each["x"].item() for each in found) <= 60


@pytest.mark.parametrize(
    ("settings", "pixel", "corner"),
    [
        ({"image_processor_type": "MobileViTImageProcessor", "image_mean": [9, 9, 9]}, [0.2, 0, 1], [0.2, 0, 1]),
        ({"image_processor_type": "Swin2SRImageProcessor"}, [1, 0, 0.2], [1, 0, 0.2]),
        ({"feature_extractor_type": "ViTFeatureExtractor", "image_mean": None}, [1, -1, -0.6], [1, -1, -0.6]),
        ({"image_processor_type": "EfficientNetImageProcessor"}, [2, -2, -1.2], [2, -2, -1.2]),
        ({"image_processor_type": "DonutImageProcessor"}, [1, -1, -0.6], [-1, -1, -1]),
        ({"image_processor_type": "SamImageProcessor", "image_mean": 0.5, "image_std": 0.5}, [1, -1, -0.6], [0, 0, 0]),
    ],
)
def test_a_preprocessor_file_means_what_its_class_does(workspace, settings, pixel, corner):
    Image.new("RGB", (16, 8), (255, 0, 51)).save("in.png")
    Path("how.json").write_text(json.dumps(settings))
    (sample,) = samples(workspace, takes("float[1,3,8,8]"), "images", "in.png", settings="how.json")
    assert sample["x"][0, :, 3, 4] == pytest.approx(pixel) and sample["x"][0, :, 7, 7] == pytest.approx(corner)


def test_a_class_that_is_not_known_is_refused_unless_the_user_says_how(workspace):
    Image.new("RGB", (4, 4), (255, 255, 255)).save("in.png")
    Path("how.json").write_text('{"image_processor_type": "NewImageProcessor"}')
    given = (workspace, takes("float[1,3,4,4]"), "images", "in.png")
    with pytest.raises(BadInput, match="does not know how New prepares images"):
        samples(*given, settings="how.json")
    assert set(samples(*given, settings="how.json", mean=[0.0], std=[1.0])[0]["x"].flat) == {1}


@pytest.mark.parametrize("grey", [np.float32(0.2), np.float32(51), np.int32(51), np.int32(13107), np.uint16(13107)])
def test_a_tiff_of_floats_or_wide_integers_keeps_its_light(workspace, grey):
    Image.fromarray(np.full((4, 4), grey)).save("in.tif")
    assert set(samples(workspace, takes("uint8[1,4,4,3]"), "images", "in.tif")[0]["x"].flat) == {51}


def tone(hertz, rate, seconds=1):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate * seconds) / rate)


@pytest.mark.parametrize(("name", "rate"), [("in.wav", 44100), ("in.flac", 8000)])
def test_sound_is_mixed_down_resampled_and_padded(workspace, name, rate):
    soundfile.write(name, np.stack([tone(440, rate)] * 2, 1), rate)
    (sample,) = samples(workspace, takes("float[1,20000]"), "audio", name)
    assert sample["x"][0, 200:15800] == pytest.approx(tone(440, 16000)[200:15800], abs=1e-3)
    assert not sample["x"][0, 16000:].any()


def test_whispers_features_are_those_of_transformers(workspace):
    soundfile.write("in.wav", tone(440, 16000) + tone(3000, 16000) / 10, 16000, "FLOAT")
    Path("how.json").write_text('{"feature_extractor_type": "WhisperFeatureExtractor"}')
    (sample,) = samples(workspace, takes("float[1,80,3000]"), "audio", "in.wav", settings="how.json")
    assert sample["x"][0, [0, 11, 11, 54, 54], [0, 0, 50, 50, 2999]] == pytest.approx(
        [0.98603, 1.11125, 1.4382, 0.81404, -0.5618], abs=1e-4
    )


def test_a_folder_for_each_class_gives_labels_and_nothing_is_skipped_in_silence():
    for name, text in {"neg/1.txt": "a", "neg/2.txt": "a a", "pos/1.txt": "a\ncat", "notes.md": "-"}.items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_text(text)
    tokenizer()
    job = onnxfit("optimize", saved(TEXT), "--data", "data", "data.save=fed").job
    assert "1 of its files are skipped: 1 with .md" in job["notes"][0] and "(neg, pos)" in job["notes"][1]
    assert np.load("fed/0003.npz")["input_ids"].tolist() == [[1, 2, 9, 9]]
    assert onnxfit("verify", "model.onnx", "model.onnx", "--data", "fed").job["verification"]["trials"] == 3


def test_a_loader_is_called_in_every_run_and_may_never_end():
    Path("gain.txt").write_text("1")
    Path("mine.py").write_text("""import itertools, numpy as np
def samples():
    print("reading")
    return ({"x": np.full((2, 3), n * float(open("gain.txt").read()))} for n in itertools.count())
def broken():
    yield 1 / 0
""")
    words = ["optimize", saved(X), "data.limit=4", "data.save=fed"]
    assert "spread over the first 400" in onnxfit(*words, "data.loader=mine.py:samples").job["notes"][0]
    before = np.load("fed/0004.npz")["x"]
    Path("gain.txt").write_text("2")
    onnxfit(*words, "data.loader=mine.py:samples")
    assert before.max() > 100 and np.array_equal(np.load("fed/0004.npz")["x"], 2 * before)
    result = onnxfit(*words, "data.loader=mine.py:broken")
    assert result.status == 2 and "your code raised ZeroDivisionError" in result.job["error"]


def test_without_the_hub_a_cached_tokenizer_is_found_above_the_onnx_folder():
    repository, commit = Path("hub/models--owner--repo"), "0" * 40
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    (repository / f"snapshots/{commit}/onnx").mkdir(parents=True)
    saved(TEXT, repository / f"snapshots/{commit}/onnx/model.onnx")
    tokenizer(repository / f"snapshots/{commit}/tokenizer.json")
    Path("lines.txt").write_text("a cat\n")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "hub"}
    process = spawn("optimize", "hf://owner/repo/onnx/model.onnx", "--data", "lines.txt", "--json", env=offline)
    assert json.loads(process.communicate()[0])["jobs"][0]["verification"]["inputs"] == "data"
