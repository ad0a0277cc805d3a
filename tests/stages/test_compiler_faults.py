"""Each known fault is real on the simulator, is found in the graph, and has a repair that the simulator gets right."""

import copy
import functools
import multiprocessing
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import onnx
import onnx_ir as ir
import pytest
import simulator
from fault_examples import EXAMPLES
from models import stored, whole
from rewriting import FOR_QNN

from onnxfit.stages.optimize.rewrite.pipe import rewrite
from onnxfit.stages.optimize.surgery.pipe import surgery
from onnxfit.stages.providers.faults.fault import first_fault
from onnxfit.stages.providers.faults.qnn import FAULTS

WRONG = ("wrong", "fails")
OF_RANK = {"high sign", "high reflection", "high product", "high reduction"}
OF_RANGE = {"large norm": "scale-before-squaring", "low exponent": "bound-exponents"}
"""Once in floats, these need the repair that any float node with such values would."""


@pytest.fixture(scope="module")
def worker():
    """Gives a process pool. After a crash, `cache_clear` makes it give a new one."""
    pool = functools.cache(lambda: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
    yield pool
    pool().shutdown()


def faults_of(model):
    graph = ir.serde.deserialize_model(onnx.shape_inference.infer_shapes(model)).graph
    return {fault.name for node in graph if (fault := first_fault(FAULTS, node, lambda _: True))}


def outcome(original, model, feeds, edges_on_npu=False):
    expected = simulator.on_cpu(original.SerializeToString(), feeds)
    return simulator.outcome(model.SerializeToString(), feeds, expected, edges_on_npu=edges_on_npu)


def test_each_fault_has_an_example():
    assert EXAMPLES.keys() == {fault.name for fault in FAULTS}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_fault_is_real(worker, name):
    """In a process of its own, since some of them crash the compiler."""
    model, feeds = EXAMPLES[name].made()
    expected = simulator.on_cpu(model.SerializeToString(), feeds)
    known = next(fault for fault in FAULTS if fault.name == name).outcome
    try:
        if known == "refuses":
            assert outcome(model, model, feeds, edges_on_npu=True) == "falls back"
        else:
            assert worker().submit(simulator.outcome, model.SerializeToString(), feeds, expected).result() in WRONG
    except BrokenProcessPool:
        worker.cache_clear()
        assert known == "fails"


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_fault_is_found_and_repaired(workspace, name):
    model, feeds = EXAMPLES[name].made()
    assert name in faults_of(model)
    capability = "lower-tensor-rank" if name in OF_RANK else "avoid-compiler-faults"
    repaired = rewrite(workspace, stored(workspace, copy.deepcopy(model)), (capability,), **FOR_QNN).model
    if name in OF_RANGE:
        repaired = surgery(workspace, repaired, (OF_RANGE[name],)).model
    repaired = whole(workspace, repaired)
    assert not faults_of(repaired)
    assert outcome(model, repaired, feeds, edges_on_npu=True) == "right"
    assert outcome(model, repaired, feeds) in ("right", "falls back")  # The CPU has the quantizers at its edges.
