"""A decoder's stages as functions."""

from pathlib import Path

import pytest
from decoders import grouped, plain
from models import stored, whole

from onnxfit.stages.decoder.generation import generation, greedy
from onnxfit.stages.decoder.interface import interface
from onnxfit.stages.decoder.prompts import prompts
from onnxfit.stages.decoder.step import step
from onnxfit.stages.errors import BadInput
from onnxfit.stages.metrics.records import Threshold
from onnxfit.stages.samples.records import Samples
from onnxfit.stages.samples.running import stored as stored_samples

LENGTH, PREFILL = 24, 4


def opened(workspace, path):
    model = stored(workspace, Path(path))
    return model, interface(workspace, model.structure)


@pytest.mark.parametrize("tokens", [PREFILL, 1])
def test_a_step_has_fixed_shapes_and_gives_only_its_new_entries(workspace, tokens):
    model, names = opened(workspace, plain())
    graph = whole(workspace, step(workspace, model, names, tokens, LENGTH).model).graph
    values = (*graph.input, *graph.output)
    shapes = {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in values}
    assert (shapes[names.tokens], shapes[names.mask]) == ([1, tokens], [1, LENGTH])
    for past in names.pasts:
        assert (shapes[past.name][past.axis], shapes[past.present][past.axis]) == (LENGTH - tokens, tokens)


def test_one_prompt_is_shorter_than_the_prefill_and_one_longer(workspace):
    _, names = opened(workspace, plain())
    short, long = prompts(workspace, names, Samples(), PREFILL, LENGTH, seed=0).usual
    assert len(short.tokens) < PREFILL < len(long.tokens) < LENGTH


def test_the_check_reaches_the_end_of_the_cache(workspace):
    model, names = opened(workspace, plain())
    given = prompts(workspace, names, Samples(), PREFILL, 200, seed=0)
    *_, last = stored_samples(workspace, greedy(workspace, model, names, given).samples)
    assert len(given.filling.tokens) + len(last["logits"]) - 1 == 200


@pytest.mark.parametrize("make", [plain, grouped])
def test_the_two_steps_generate_what_the_original_does(workspace, make):
    model, names = opened(workspace, make())
    given = prompts(workspace, names, Samples(), PREFILL, LENGTH, seed=0)
    prefill, decode = (step(workspace, model, names, tokens, LENGTH).model for tokens in (PREFILL, 1))
    expected = greedy(workspace, model, names, given)
    result = generation(workspace, prefill, decode, names, given, expected, None, Threshold(20, 0.99))
    assert result.reason is None and result.same == result.tokens > 0 and result.snr_db > 80


def test_a_model_without_a_past_is_refused(workspace):
    with pytest.raises(BadInput, match="for a decoder with a growing past"):
        interface(workspace, stored(workspace, "g (float[2] x) => (float[2] y) { y = Neg(x) }").structure)
