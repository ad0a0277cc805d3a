"""Seeded graphs of one to four nodes, and the simpler ones that each can be shrunk to."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
import simulator
from operators import CHANNELS, COMMON, STEPS, Graph, Unsuitable, require

MAX_NODES = 4
MAX_INPUT, MAX_RESULT = 150_000, 600_000
"""In elements."""
Feeds = dict[str, np.ndarray]


def sprinkled(*numbers: float) -> Callable[[np.ndarray, np.random.Generator], np.ndarray]:
    """Put these numbers in a tenth of the places."""
    return lambda x, random: np.where(random.random(x.shape) < 0.1, random.choice(numbers, x.shape), x)


VALUES: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "normal": lambda x, _: x,
    "positive": lambda x, _: np.abs(x) + 0.01,
    "zeros": sprinkled(0.0, -0.0),
    "tiny": sprinkled(2e-9, -2e-9),
    "subnormal": sprinkled(3e-6, -3e-6, 4e-5, -4e-5),
    "small": lambda x, _: x * 1e-3,
    "equal": lambda x, _: np.full_like(x, 0.75),
    "ties": lambda x, _: np.round(x * 2),
    "offset": lambda x, _: x + 20,
    "large": lambda x, _: x * 100,
    "outliers": sprinkled(3000.0, -3000.0),
}
SCHEMES = {"float": 0.46, "uint8": 0.18, "uint16": 0.18, "int8": 0.06, "w8a8": 0.05, "w8a16": 0.05, "w4a16": 0.02}
"""With the share of the cases that have each. The last three are onnxfit's own, and tests/qdq.py writes the others."""


@dataclass(frozen=True)
class Case:
    seed: int
    shape: tuple[int, ...]
    steps: tuple[tuple[str, int], ...]
    """Each step's name, and the seed of its settings."""
    values: str
    scheme: str
    per_channel: bool
    edges_on_npu: bool
    """The session has offload_graph_io_quantization=0."""

    def __str__(self) -> str:
        return f"{self.scheme} {' '.join(name for name, _ in self.steps)} on {self.values} {list(self.shape)}"


def draw(seed: int, among: Sequence[str]) -> Case:
    """The first case from this seed whose steps, drawn from `among`, suit each other and give finite values."""
    random = np.random.default_rng(seed)
    weights = np.array([COMMON.get(name, 1) for name in among], float)
    while True:
        names = random.choice(among, random.choice([1, 2, 2, 3, 3, 4]), p=weights / weights.sum())
        case = Case(
            seed,
            _shape(random),
            tuple((str(name), int(random.integers(1 << 30))) for name in names),
            values=str(random.choice([*VALUES, "normal", "normal", "normal"])),
            scheme=str(random.choice([*SCHEMES], p=[*SCHEMES.values()])),
            per_channel=bool(random.integers(2)),
            edges_on_npu=bool(random.integers(2)),
        )
        if float_model(case):
            return case


def _shape(random: np.random.Generator) -> tuple[int, ...]:
    def pick(*sizes: int) -> int:
        return int(random.choice(sizes))

    while True:
        batch, side = pick(1, 1, 1, 1, 2, 4), pick(1, 4, 7, 8, 13, 14, 20, 28, 33, 56, 64, 112, 224)
        tokens = pick(1, 8, 50, 64, 77, 128, 197, 512)
        image = (batch, pick(*CHANNELS), side, pick(side, side, side, 40))
        audio = (batch, pick(*CHANNELS, 80, 129), pick(4, 32, 100, 256, 576, 1000, 3000, 16000))
        text = (batch, tokens, pick(32, 64, 128, 312, 384, 768, 1024, 3072))
        heads = (batch, pick(2, 4, 6, 12), tokens, pick(32, 64, tokens))
        rows = (pick(1, 1, 4, 64, 300), pick(2, 10, 128, 768, 1000, 2048, 30522))
        video = (batch, pick(2, 3, 16, 32), pick(2, 4, 8), pick(4, 7, 16), pick(4, 7, 16))
        shapes = [image, image, image, audio, audio, text, heads, rows, video]
        shape = shapes[random.integers(len(shapes))]
        if math.prod(shape) <= MAX_INPUT:
            return shape


def first_input(case: Case, sample: int = 0) -> np.ndarray:
    random = np.random.default_rng([case.seed, sample])
    return VALUES[case.values](random.standard_normal(case.shape), random).astype(np.float32)


def float_model(case: Case) -> tuple[onnx.ModelProto, Feeds] | None:
    """None if the steps do not suit each other."""
    graph = Graph(first_input(case))
    try:
        for name, seed in case.steps:
            graph.random = np.random.default_rng(seed)
            graph.x = STEPS[name](graph)
            require(len(graph.nodes) <= MAX_NODES)
            model, feeds = _finished(graph)
            graph.shapes[graph.x] = _result_shape(model, feeds)
    except Unsuitable:
        return None
    return model, feeds


def _finished(graph: Graph) -> tuple[onnx.ModelProto, Feeds]:
    read = {name for node in graph.nodes for name in node.input}
    feeds = {name: array for name, array in graph.feeds.items() if name in read}
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in graph.weights.items()]
    body = onnx.helper.make_graph(graph.nodes, "g", inputs, [onnx.ValueInfoProto(name=graph.x)], weights)
    model = onnx.helper.make_model(body, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 21)])
    return onnx.shape_inference.infer_shapes(model), feeds


def _result_shape(model: onnx.ModelProto, feeds: Feeds) -> tuple[int, ...]:
    shape = tuple(dim.dim_value for dim in model.graph.output[0].type.tensor_type.shape.dim)
    require(shape and min(shape) > 0 and math.prod(shape) <= MAX_RESULT)
    try:
        (result,) = simulator.on_cpu(model.SerializeToString(), feeds)
    except Exception:
        raise Unsuitable from None
    require(result.shape == shape and np.isfinite(result).all())
    return shape


def simpler(case: Case) -> Iterator[Case]:
    """Each differs from the case in one respect."""
    for place in range(len(case.steps)) if len(case.steps) > 1 else ():
        yield replace(case, steps=case.steps[:place] + case.steps[place + 1 :])
    plain = {"scheme": "float", "values": "normal", "per_channel": False, "edges_on_npu": True}
    for name, value in plain.items():
        if getattr(case, name) != value:
            yield replace(case, **{name: value})
    for axis, size in enumerate(case.shape):
        for smaller in (each for each in (size // 8, size // 2) if each > 1):  # A size of 1 has faults of its own.
            yield replace(case, shape=(*case.shape[:axis], smaller, *case.shape[axis + 1 :]))
