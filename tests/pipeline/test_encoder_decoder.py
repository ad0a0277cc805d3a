"""An encoder and its decoder become three models of fixed shapes, judged by their text."""

import importlib
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from command import console, onnxfit
from decoders import plain, seq2seq, translated
from models import EXAMPLE

from onnxfit.stages.decoder.special_tokens import special_tokens
from onnxfit.stages.decoder.texts import edit_distance
from onnxfit.stages.errors import BadInput
from onnxfit.stages.model.records import File

LENGTH = 24
MERGED = "export/decoder_model_merged.onnx"
WORDS = ("ep=qnn", "decoder.encoder=export/encoder_model.onnx", f"decoder.cache_length={LENGTH}", "+shapes.f=10")
QUICK = ("--no-on-device", "--no-estimate", "-o", "out.onnx")


def sources(count, seed):
    random = np.random.default_rng(seed)
    mask = np.int64(np.arange(10) < random.integers(4, 11, (count, 1, 1)))
    return {"input_ids": random.integers(2, 50, (count, 1, 10)) * mask, "attention_mask": mask}


def data():
    np.savez("data.npz", **sources(24, seed=0))
    return "--data", "data.npz"


def texts_of(job, folder, monkeypatch):
    """On unseen inputs: the original's, and those of the example's loop."""
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    text_for = importlib.import_module("transcribe").text_for
    sessions = [ort.InferenceSession(job["components"][name]) for name in ("encoder", "prefill", "decode")]
    unseen = [{name: rows[at] for name, rows in sources(8, seed=1).items()} for at in range(8)]
    return [translated(folder, each, LENGTH) for each in unseen], [
        text_for(sessions, each, [3], [1]) for each in unseen
    ]


@pytest.mark.parametrize(
    "name", ["decoder_model_merged", pytest.param("decoder_with_past_model", marks=pytest.mark.slow)]
)
def test_the_example_gives_the_originals_text(name, monkeypatch):
    folder = seq2seq()
    job = onnxfit("build", folder / f"{name}.onnx", *WORDS, *data(), *QUICK).job
    assert job["error"] is None and job["components"] == {
        each: f"out.{each}.onnx" for each in ("encoder", "prefill", "decode")
    }
    assert [(each["partitions"], each["lint"]["passed"]) for each in job["decoder"]["steps"]] == [(1, True)] * 3
    assert [(each["name"], each["value"]) for each in job["verification"]["metrics"]] == [("text", 0)]
    encoded = {each.name for each in ort.InferenceSession("out.encoder.onnx").get_outputs()}
    assert encoded == {"past_key_values.0.encoder.key", "past_key_values.0.encoder.value"}
    assert {each.name for each in ort.InferenceSession("out.decode.onnx").get_inputs()} == encoded | {
        *("input_ids", "position_ids", "attention_mask", "encoder_attention_mask"),
        *("past_key_values.0.key", "past_key_values.0.value"),
    }
    expected, actual = texts_of(job, folder, monkeypatch)
    assert actual == expected and len({tuple(each) for each in expected}) > 1


@pytest.mark.slow
def test_analyze_suggests_it_and_the_command_works_as_printed():
    seq2seq()
    (line,) = [each for each in console("analyze", MERGED, "ep=qnn").stdout.splitlines() if "onnxfit build" in each]
    assert "decoder.encoder=export/encoder_model.onnx" in line and "+shapes" not in line
    job = onnxfit(*shlex.split(line)[1:], "decoder.cache_length=32", "--html", "page.html").job
    assert job["error"] is None and [each["device_next_tokens"] for each in job["decoder"]["steps"]] == [None, 1, 1]
    assert "The encoder takes 32 tokens" in job["notes"][0] and "Three models" in Path("page.html").read_text()


@pytest.mark.slow
def test_auto_keeps_the_text_and_the_lock_knows_all_three_files(monkeypatch):
    folder = seq2seq()
    words = ("build", folder / "decoder_with_past_model.onnx", *WORDS, *data(), "quantize=auto", "build.objective=size")
    job = onnxfit(*words, "-o", "a/out.onnx").job
    assert job["error"] is None and job["decoder"]["generation"]["metric"]["value"] <= 0.015
    compiled = onnxfit(*words, "--context", "save.share_weights=true", "-o", "shared.onnx").job
    assert [each["context"]["shared"] for each in compiled["decoder"]["steps"]] == [False, True, True]

    monkeypatch.chdir("a")
    assert (
        console("rebuild", "out.onnx.lock.json", "--data", "../data.npz", "-o", "b/out.onnx", "cache.dir=other").status
        == 0
    )
    shutil.copy("../export/decoder_model_merged.onnx", "../export/decoder_model.onnx")
    changed = console("rebuild", "out.onnx.lock.json", "-o", "c/out.onnx")
    assert changed.status == 1 and "decoder_model.onnx differs from the lock's" in changed.stderr


@pytest.mark.slow
def test_a_scheme_that_changes_the_text_is_not_written():
    seq2seq()
    job = onnxfit("build", MERGED, *WORDS, *data(), "quantize=w8a16", "verify.limit=0.0001", *QUICK).job
    assert job["exit_code"] == 1 and "their text has a word error rate" in job["error"] and not [*Path().glob("out*")]
    assert job["verification"]["passed"] is False


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["decoder.cache_length=null"], "decoder.encoder needs a decoder.cache_length"),
        (["decoder.encoder=null"], "name its encoder as decoder.encoder"),
        (["decoder.encoder=nowhere.onnx"], "nowhere.onnx"),
        (["+shapes.b=2"], "takes 2 inputs at a time"),
        (["decoder.start_tokens=[3,50]"], "the model knows only 50"),
        (["-o", "export/encoder_model.onnx"], "encoder_model.onnx"),
    ],
)
def test_what_cannot_be_done_is_refused(words, cause):
    seq2seq()
    result = console("build", MERGED, *WORDS[:3], *QUICK, *words)
    assert result.status == 2 and cause in result.stderr and not [*Path().glob("out*")]


def test_a_decoder_needs_something_that_computes_its_keys_and_an_input_for_them():
    Path(seq2seq(), "decoder_with_past_model.onnx").rename("alone.onnx")
    assert "with decoder_model.onnx beside it" in console("build", "alone.onnx", *WORDS).stderr
    assert "no input for what an encoder gives" in console("build", plain(), *WORDS).stderr


@pytest.mark.parametrize(
    ("settings", "start", "ends"),
    [
        ({"decoder_start_token_id": 0, "eos_token_id": 1}, (0,), (1,)),
        ({"decoder_start_token_id": 2, "forced_bos_token_id": 0, "eos_token_id": [2, 5]}, (2, 0), (2, 5)),
        (
            {"decoder_start_token_id": 7, "forced_decoder_ids": [[1, None], [2, 8]], "no_timestamps_token_id": 9},
            (7, None, 8, 9),
            (),
        ),
    ],
)
def test_the_start_and_end_tokens_are_those_of_the_generation_config(workspace, settings, start, ends):
    path = Path("generation_config.json")
    path.write_text(json.dumps(settings), encoding="utf-8-sig")
    special = special_tokens(workspace, File(path, "", ""), (), 10)
    assert (special.start, special.ends) == (start, ends)
    path.write_text('{"eos_token_id": "one"}')
    with pytest.raises(BadInput, match="eos_token_id"):
        special_tokens(workspace, File(path, "", ""), (), 10)


@pytest.mark.parametrize(
    ("old", "new", "errors"), [("kitten", "sitting", 3), ("", "ab", 2), ("abc", "", 3), ("abc", "abc", 0)]
)
def test_words_are_counted_as_levenshtein_does(old, new, errors):
    assert edit_distance(old, new) == errors
