"""A run from a block on gives what a whole run does."""

from models import stored

from onnxfit.stages.metrics.records import Metric
from onnxfit.stages.quantize.sensitivity import sensitivity
from onnxfit.stages.samples import running
from onnxfit.stages.samples.entries import entries
from onnxfit.stages.samples.inputs import inputs
from onnxfit.stages.samples.outputs import outputs

MODEL = """g (float[2,4] x) => (float[2,2] y, float[2,4] early) <float[9] a> {
    a = Sin(x) early = Cos(a) p, q = Split<axis=1>(a) i = ArgMax<axis=1>(a)
    b = Tanh(a) r, s = Split<axis=1>(b) f = Cast<to=1>(i) c = Sum(r, p, f) d = Mul(early, a)
    t, u = Split<axis=1>(d) y = Sum(c, q, s, t) }"""
BLOCKS = {"first": (0, 1, 2, 3), "second": (4, 5, 6, 7, 8), "last": (9, 10)}


def test_only_whole_float_results_of_earlier_nodes_are_kept_and_the_rest_is_computed_again(workspace):
    model, changed = stored(workspace, MODEL), stored(workspace, MODEL.replace("Tanh", "Exp"))
    feeds = inputs(workspace, model, seed=0, trials=2)
    found = entries(workspace, model, feeds, BLOCKS)
    assert {block: [set(each) for each in running.stored(workspace, own)] for block, own in found.items()} == {
        "second": [{"a"}] * 2,
        "last": [{"c", "d"}] * 2,
    }
    whole = outputs(workspace, changed, feeds, "disable", is_reference=False)
    metrics = (Metric("worst sample", ("y",), ""),)

    def snr_db_from(block):
        return sensitivity(workspace, changed, feeds, found[block], whole, metrics, None).snr_db

    # What comes before the last block is not run: the change there is not seen through `c`.
    assert snr_db_from("second") > 250 and snr_db_from("last") < 40
