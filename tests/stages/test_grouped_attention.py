"""GroupQueryAttention, written out in a model that is no decoder's step."""

import numpy as np
import pytest
import simulator
from command import onnxfit
from decoders import grouped
from models import parse, stored, whole

from onnxfit.stages.optimize.rewrite.pipe import rewrite

MODEL = """g (float[B,S,64] q, float[B,S,32] k, float[B,S,32] v, PASTS int32[B] ends, float[32,8] cos, float[32,8] sin)
  => (float[B,S,64] y, float[B,2,T,16] keys, float[B,2,T,16] values) <int32 total = {T}> {
    y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, MORE>(
        q, k, v, GIVEN, ends, total, cos, sin)
}"""


def attention(batch, count, past, total, more):
    pasts = f"float[B,2,{past},16] old_keys, float[B,2,{past},16] old_values," if past else ""
    text = MODEL.replace("PASTS", pasts).replace("GIVEN", "old_keys, old_values" if past else '"", ""')
    text = text.replace("[B", f"[{batch}").replace(",S,", f",{count},").replace(",T,", f",{total},")
    return parse(text.replace("{T}", f"{{{total}}}").replace("MORE", more), 21)


@pytest.mark.parametrize(
    ("count", "past", "total", "lengths", "more"),
    [
        pytest.param(6, 0, 6, [6, 6], "do_rotary = 1", id="a prompt"),
        pytest.param(1, 8, 9, [9, 4], "do_rotary = 1, rotary_interleaved = 1", id="a past that grows"),
        pytest.param(1, 12, 12, [5], "do_rotary = 1, softcap = 2.0", id="a buffer"),
        pytest.param(3, 8, 11, [10], "do_rotary = 1, local_window_size = 4", id="a window"),
    ],
)
def test_it_gives_the_same_on_the_cpu_and_is_whole_on_the_npu(workspace, count, past, total, lengths, more):
    before, random = attention(len(lengths), count, past, total, more), np.random.default_rng(0)
    shapes = {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in before.graph.input}
    feed = {name: np.float32(random.uniform(-1, 1, shape)) for name, shape in shapes.items()}
    feed["ends"] = np.int32(lengths) - 1
    step = rewrite(workspace, stored(workspace, before), ("expand-group-query-attention",))
    after = whole(workspace, step.model)
    assert all(node.domain == "" for node in after.graph.node)
    expected = simulator.on_cpu(before.SerializeToString(), feed)
    for old, new in zip(expected, simulator.on_cpu(after.SerializeToString(), feed), strict=True):
        np.testing.assert_allclose(new, old, atol=1e-5)
    assert simulator.outcome(after.SerializeToString(), feed, expected) == "right"


@pytest.mark.slow
def test_a_pinned_export_with_its_skip_norms_builds_whole():
    pins = ("+shapes.b=1", "+shapes.s=4", "+shapes.p=8", "+shapes.size=16")
    job = onnxfit("build", grouped(), "ep=qnn", *pins, "--no-estimate").job
    assert {"expand-group-query-attention", "expand-skip-norms"} <= set(job["output"]["capabilities"])
    assert job["analysis"][0]["lint"]["passed"] and job["verification"]["device"]["passed"]
