import pytest
from models import case, parse, stored, whole
from rewriting import assert_same

from onnxfit.stages.optimize.upgrade import upgrade

OLD = """<ir_version: 6, opset_import: ["" : 11]> g (float[2,3,4] x) => (float[2,1,3,1] y) {
    s = Softmax<axis=1>(x) u = Unsqueeze<axes=[1]>(s) y = ReduceMax<axes=[-1]>(u) }"""


@pytest.mark.parametrize("before", [parse(OLD), case("local_functions"), case("subgraph_capture")])
def test_the_outputs_and_the_interface_stay(workspace, before):
    after = whole(workspace, upgrade(workspace, stored(workspace, before)).model)
    assert {each.domain: each.version for each in after.opset_import}[""] >= 21
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    assert_same(before, after, 1e-6)
