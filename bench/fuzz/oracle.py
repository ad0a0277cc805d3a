"""Whether the simulator computes a model rightly. It runs in a worker process, since the compiler can crash or hang."""

import multiprocessing
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

import numpy as np
import onnx
import simulator
from cases import Feeds

LEAST_DB = 20
"""The default of verify.min_snr_db."""
NEGLIGIBLE = 2.5e-4
"""An error with this root mean square is what half precision does to values below 1."""
STABLE_DB = 30
"""A model that rounding alone takes below this is ill-conditioned, and no device is to blame for it."""
PATIENCE = 60
EDGES = ("QuantizeLinear", "DequantizeLinear")


@dataclass(frozen=True)
class Outcome:
    kind: str
    """One of "right", "falls back", "ill-conditioned", "wrong" and "fails"."""
    snr_db: float | None = None

    @property
    def is_fault(self) -> bool:
        return self.kind in ("wrong", "fails")

    def __str__(self) -> str:
        return self.kind if self.snr_db is None else f"{self.kind} at {self.snr_db:g} dB"


class Oracle:
    def __init__(self) -> None:
        self._start()

    def outcome(self, reference: onnx.ModelProto, model: onnx.ModelProto, feeds: Feeds, edges_on_npu: bool) -> Outcome:
        """How `model` on the simulator compares with `reference` on the CPU."""
        self._pipe.send((reference, model, feeds, edges_on_npu))
        try:
            if self._pipe.poll(PATIENCE):
                return self._pipe.recv()
            found = Outcome("too slow")
        except (EOFError, ConnectionError):
            found = Outcome("fails")
        self._worker.kill()
        self._start()
        return found

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._worker = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._worker.start()
        theirs.close()


def _serve(pipe: Connection) -> None:
    simulator.keep_loaded()
    with suppress(EOFError):
        while True:
            pipe.send(_outcome(*pipe.recv()))


@np.errstate(all="ignore")
def _outcome(reference: onnx.ModelProto, model: onnx.ModelProto, feeds: Feeds, edges_on_npu: bool) -> Outcome:
    try:
        (expected,) = simulator.on_cpu(reference.SerializeToString(), feeds)
    except Exception:
        return Outcome("not valid")
    try:
        session = simulator.session(model.SerializeToString(), edges_on_npu)
        (actual,) = session.run(None, feeds)
    except Exception:
        return Outcome("fails")
    if actual.shape != expected.shape:
        return Outcome("wrong")
    snr_db = _snr_db(expected, actual)
    if snr_db >= LEAST_DB or np.sqrt(np.mean(np.square(actual - expected))) < NEGLIGIBLE:
        return Outcome("right" if set(simulator.on_the_cpu(session)) <= set(EDGES) else "falls back", snr_db)
    rounded = _with_rounding(reference, feeds)
    is_stable = rounded is not None and _snr_db(expected, rounded) >= STABLE_DB
    return Outcome("wrong" if is_stable else "ill-conditioned", snr_db)


def _snr_db(expected: np.ndarray, actual: np.ndarray) -> float:
    signal, error = (np.square(np.float64(each)).sum() + 1e-60 for each in (expected, actual - expected))
    return round(float(np.nan_to_num(10 * np.log10(signal / error), nan=-999, neginf=-999)), 1)


def _with_rounding(model: onnx.ModelProto, feeds: Feeds) -> np.ndarray | None:
    """The result on an ideal device: floats have 11 bits at any exponent, and a quantizer may round either way.

    None if a value on the way is not finite, as after a division by zero.
    """
    random = np.random.default_rng(0)
    is_quantized = any(node.op_type in EDGES for node in model.graph.node)
    values = feeds | {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    for node in model.graph.node:
        given = {name: values[name] for name in node.input if name}
        if node.op_type == "QuantizeLinear" and node.input[0] not in feeds:
            x = given[node.input[0]]
            given[node.input[0]] = np.asarray(x + given[node.input[1]] * random.uniform(-0.5, 0.5, x.shape), x.dtype)
        elif not is_quantized:
            given = {name: _to_11_bits(array) for name, array in given.items()}
        weights = [onnx.numpy_helper.from_array(array, name) for name, array in given.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
        graph = onnx.helper.make_graph([node], "g", [], outputs, weights)
        alone = onnx.helper.make_model(graph, ir_version=10, opset_imports=model.opset_import)
        values.update(zip(node.output, simulator.on_cpu(alone.SerializeToString(), {}), strict=True))
    return values[model.graph.output[0].name] if all(np.isfinite(each).all() for each in values.values()) else None


def _to_11_bits(array: np.ndarray) -> np.ndarray:
    if array.dtype != np.float32:
        return array
    fraction, exponent = np.frexp(array)
    return np.asarray(np.ldexp(np.round(fraction * 2048) / 2048, exponent), np.float32)
