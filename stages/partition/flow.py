"""The main graph as lists indexed by node, with the few facts about each node that partitioning needs."""

from collections.abc import Iterable

import onnx

from ..model import protos

QDQ = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}
QDQ |= {"ExtendedQuantizeLinear", "ExtendedDequantizeLinear", "BFPQuantizeDequantize", "MXQuantizeDequantize"}
NO_BOUNDARY = QDQ | {"Constant", "ConstantOfShape"}
CONVS = {"Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "FusedConv", "NhwcConv", "DeformConv"}
PRODUCTS = {"MatMul", "Gemm", "Einsum", "MatMulInteger", "QLinearMatMul", "QGemm", "FusedMatMul", "FusedGemm"}
PRODUCTS |= {"MatMulNBits", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"}
ATTENTIONS = {"Attention", "MultiHeadAttention", "GroupQueryAttention", "QAttention"}
COMPUTE = CONVS | PRODUCTS | ATTENTIONS | {"LSTM", "GRU", "RNN"}
ACTIVATIONS = {"Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Sigmoid", "HardSigmoid", "HardSwish", "Swish", "Tanh"}
ACTIVATIONS |= {"Gelu", "FastGelu", "QuickGelu", "Mish", "Softplus", "Clip", "Softmax", "LogSoftmax"}


def reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs and every name that its bodies read, their own values among them."""
    names = list(node.input)
    for body in protos.subgraphs(node):
        names += [name for inner in body.node for name in reads(inner)] + [value.name for value in body.output]
    return [name for name in names if name]


class Flow:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes = list(graph.node)
        self.ops = [node.op_type for node in self.nodes]
        self.quantized = any(op in QDQ or op.startswith("QLinear") or "Integer" in op for op in self.ops)
        source = {name: i for i, node in enumerate(self.nodes) for name in node.output if name}

        # Quark's edges: it does not see what the body of an If or a Loop captures.
        self.producers = [sorted({source[name] for name in node.input if name in source}) for node in self.nodes]
        self.consumers = _reversed(self.producers)

        self.variable: list[bool] = []
        """Whether a node depends on a graph input, if only on its shape."""
        self.before: list[list[int]] = []
        """The edges that carry features: no weights, shapes or masks."""
        self.depth: list[int] = []
        """The most compute nodes on a path from an input up to and including the node."""
        self.weighted: list[bool] = []
        """Whether it is a compute node with a weight, unlike the products inside attention."""
        given = {tensor.name for tensor in graph.initializer}
        variable = {value.name for value in graph.input} - given
        data, features = set(variable), set[str]()
        for node, op in zip(self.nodes, self.ops, strict=True):
            names = reads(node)
            is_variable = not variable.isdisjoint(names)
            is_data = op not in ("Shape", "Size") and not data.isdisjoint(names)
            is_lookup = op == "Gather" and bool(names) and names[0] not in variable
            before = sorted({source[name] for name in names if name in features}) if is_data else []
            is_compute = is_data and op in COMPUTE
            if is_variable:
                variable.update(node.output)
            if is_data:
                data.update(node.output)
                if before or is_compute or is_lookup:
                    features.update(node.output)
            self.variable.append(is_variable)
            self.before.append(before)
            self.depth.append(max((self.depth[i] for i in before), default=0) + is_compute)
            self.weighted.append(is_compute and (op in CONVS or not data.issuperset(names)))
        self.after = _reversed(self.before)

    def __len__(self) -> int:
        return len(self.nodes)

    def feeder(self, node: int) -> int | None:
        """The deepest source of a node's features."""
        return max(self.before[node], key=lambda i: (self.depth[i], i), default=None)

    def ints(self, node: int, name: str) -> list[int]:
        return next((list(a.ints) or [a.i] for a in self.nodes[node].attribute if a.name == name), [])

    def is_lone_activation(self, nodes: Iterable[int]) -> bool:
        ops = [self.ops[i] for i in nodes if self.ops[i] not in NO_BOUNDARY]
        return (len(ops) == 1 and ops[0] in ACTIVATIONS) or ops == ["Sigmoid", "Mul"]


def _reversed(edges: list[list[int]]) -> list[list[int]]:
    result: list[list[int]] = [[] for _ in edges]
    for node, others in enumerate(edges):
        for other in others:
            result[other].append(node)
    return result
