"""The main graph as lists indexed by node, with the few facts about each node that partitioning needs."""

from collections.abc import Iterable

import onnx_ir as ir

from ..model.reading import attribute, reads, required_inputs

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


class Network:
    def __init__(self, graph: ir.Graph) -> None:
        self.nodes = list(graph)
        self.names = [node.name or "" for node in self.nodes]
        self.ops = [node.op_type for node in self.nodes]
        self.quantized = any(op in QDQ or op.startswith("QLinear") or "Integer" in op for op in self.ops)
        source = {value: i for i, node in enumerate(self.nodes) for value in node.outputs}

        # Quark's edges: it does not see what the body of an If or a Loop captures.
        self.producers = [sorted({source[v] for v in node.inputs if v in source}) for node in self.nodes]
        self.consumers = _reversed(self.producers)

        self.variable: list[bool] = []
        """Whether a node depends on a graph input, if only on its shape."""
        self.before: list[list[int]] = []
        """The edges that carry features: no weights, shapes or masks."""
        self.depth: list[int] = []
        """The most compute nodes on a path from an input up to and including the node."""
        self.weighted: list[bool] = []
        """Whether it is a compute node with a weight, unlike the products inside attention."""
        variable = set(required_inputs(graph))
        data = set(variable)
        features: set[ir.Value] = set()
        for node, op in zip(self.nodes, self.ops, strict=True):
            read = reads(node)
            is_variable = not variable.isdisjoint(read)
            is_data = op not in ("Shape", "Size") and not data.isdisjoint(read)
            is_lookup = op == "Gather" and bool(read) and read[0] not in variable
            before = sorted({source[value] for value in read if value in features}) if is_data else []
            is_compute = is_data and op in COMPUTE
            if is_variable:
                variable.update(node.outputs)
            if is_data:
                data.update(node.outputs)
                if before or is_compute or is_lookup:
                    features.update(node.outputs)
            self.variable.append(is_variable)
            self.before.append(before)
            self.depth.append(max((self.depth[i] for i in before), default=0) + is_compute)
            self.weighted.append(is_compute and (op in CONVS or not data.issuperset(read)))
        self.after = _reversed(self.before)

    def __len__(self) -> int:
        return len(self.nodes)

    def feeder(self, node: int) -> int | None:
        """The deepest source of a node's features."""
        return max(self.before[node], key=lambda i: (self.depth[i], i), default=None)

    def ints(self, node: int, name: str) -> list[int]:
        value = attribute(self.nodes[node], name, ())
        return [value] if isinstance(value, int) else list(value)

    def is_lone_activation(self, nodes: Iterable[int]) -> bool:
        ops = [self.ops[i] for i in nodes if self.ops[i] not in NO_BOUNDARY]
        return (len(ops) == 1 and ops[0] in ACTIVATIONS) or ops == ["Sigmoid", "Mul"]


def _reversed(edges: list[list[int]]) -> list[list[int]]:
    result: list[list[int]] = [[] for _ in edges]
    for node, others in enumerate(edges):
        for other in others:
            result[other].append(node)
    return result
