"""Decoders in the styles of published ones give the original's logits from a fixed cache, at every length."""

from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
import simulator
from command import onnxfit
from decoders import STATE, STYLES, grouped, long_rope, plain, styled
from models import stored, whole

from onnxfit.stages.decoder.interface import interface
from onnxfit.stages.decoder.step import step
from onnxfit.stages.errors import BadInput

LENGTH, PREFILL = 32, 4
MAKERS = {name: lambda changes=changes: styled(changes) for name, changes in STYLES.items()}
MAKERS |= {
    "grouped window": lambda: grouped("do_rotary = 1, local_window_size = 6"),
    "long rope": long_rope,
    "plain": plain,
}
BY_DISTANCE = {"window", "alibi", "alibi in floats", "alibi by the mask", "relative bias", "grouped window"}
RANDOM = np.random.default_rng(0)
TEXT, EMBEDDINGS = RANDOM.integers(50, size=LENGTH), np.float32(RANDOM.normal(size=(LENGTH, 32)))
ENCODED = np.float32(RANDOM.normal(size=(1, 2, 5, 16)))


def run(session, cache, places, new_mask, slots):
    """`places` has the place in the text of each token of the step."""
    used = cache[0].shape[2]
    pasts = [np.pad(each, [(0, 0), (0, 0), (0, slots - used), (0, 0)]) for each in cache]
    known = dict(zip(("past_key_values.0.key", "past_key_values.0.value"), pasts, strict=True))
    known |= {"input_ids": TEXT[None, places], "inputs_embeds": EMBEDDINGS[None, places], "cache_position": places}
    known |= {"attention_mask": np.int64([[*(np.arange(slots) < used), *new_mask]]), "position_ids": places[None]}
    if any(each.name == "inputs_embeds" for each in session.get_inputs()):
        known["position_ids"] = np.stack([places, places // 2, places % 3])[:, None]
    return session.run(None, {each.name: known.get(each.name, ENCODED) for each in session.get_inputs()})


def logits_at_every_length(path, sessions, pads_first):
    """Of the original and of the steps. A padded prefill follows each decode step, while there is room."""
    original, (prefill, decode) = ort.InferenceSession(path), sessions
    theirs = ours = [np.zeros((1, 2, 0, 16), np.float32)] * 2
    expected, actual, used = [], [], 0
    while used < LENGTH:
        is_prefill = used % 4 == 0 and used + PREFILL <= LENGTH
        session, width, count = (prefill, PREFILL, PREFILL - 1) if is_prefill else (decode, 1, 1)
        in_use = np.arange(width)[:: -1 if pads_first else 1] < count
        places = np.zeros(width, np.int64)
        places[in_use] = np.arange(used, used + count)
        logits, *theirs = run(original, theirs, places[in_use], [1] * count, used)
        expected.append(logits[0])
        logits, *entries = run(session, ours, places, in_use, LENGTH - width)
        actual.append(logits[0, in_use])
        ours = [np.concatenate([old, new[:, :, in_use]], 2) for old, new in zip(ours, entries, strict=True)]
        used += count
    return np.concatenate(expected), np.concatenate(actual)


def steps_of(workspace, path):
    model = stored(workspace, Path(path))
    names = interface(workspace, model.structure)
    return [step(workspace, model, names, tokens, LENGTH) for tokens in (PREFILL, 1)]


@pytest.mark.parametrize("style", MAKERS)
def test_the_steps_give_the_originals_logits_wherever_the_padding_is(workspace, style):
    steps = steps_of(workspace, path := MAKERS[style]())
    assert [each.needs_order for each in steps] == [style in BY_DISTANCE] * 2
    sessions = [ort.InferenceSession(whole(workspace, each.model).SerializeToString()) for each in steps]
    assert all({"attention_mask", "position_ids"} <= {each.name for each in one.get_inputs()} for one in sessions)
    for pads_first in (False, True):
        np.testing.assert_allclose(*logits_at_every_length(path, sessions, pads_first), atol=1e-4)


@pytest.mark.parametrize("style", ["window", "relative bias", "long rope"])
@pytest.mark.slow
def test_they_are_whole_and_right_on_the_npu(style):
    words = ("ep=qnn", f"decoder.cache_length={LENGTH}", f"decoder.prefill={PREFILL}", "--no-verify", "--no-estimate")
    job = onnxfit("build", path := MAKERS[style](), *words, "-o", "out.onnx").job
    assert job["decoder"]["slots_in_order"] == (style in BY_DISTANCE)
    sessions = [simulator.session(job["components"][name]) for name in ("prefill", "decode")]
    assert not any(map(simulator.on_the_cpu, sessions))
    assert all(map(simulator.is_right, *logits_at_every_length(path, sessions, pads_first=False)))


def test_a_state_is_refused_as_one(workspace):
    with pytest.raises(BadInput, match=r"past_conv\.0 is a state"):
        steps_of(workspace, styled(STATE))
