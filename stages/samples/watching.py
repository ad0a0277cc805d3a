"""Making figures about a model's tensors its outputs. Each is reduced inside the graph, so memory stays flat."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from ..model import graphs
from ..model.constants import Array
from ..model.editor import Editor
from ..model.reading import bodies, is_op, opset
from ..runtime.children import Refused
from ..workspace import Workspace
from .records import Samples
from .running import running, stored

Figure = tuple[str, str]
"""A tensor's name, and what is measured of it."""
HIGHEST = ("max", "score")
Visit = Callable[[ir.Node], None]


class Watch:
    def __init__(self, model: ir.Model) -> None:
        self.model, self.figures = model, dict[Figure, ir.Value]()
        self._editor, self._ordered = Editor(model), list[ir.Node]()

    def add(self, op_type: str, x: ir.Value, *others: ir.Value | Array, **attributes: Any) -> ir.Value:
        operands = [each if isinstance(each, ir.Value) else self.constant(each) for each in others]
        result = self._editor.new_value(f"{x.name}/{op_type}")
        self._ordered.append(ir.node(op_type, [x, *operands], attributes, outputs=[result]))
        return result

    def constant(self, array: Any) -> ir.Value:
        value = self._editor.new_value("setting", ir.tensor(array))
        self.model.graph.register_initializer(value)
        return value

    def reduce(self, op_type: str, x: ir.Value, axis: int | None = None) -> ir.Value:
        if axis is None:
            return self.add(op_type, x, keepdims=0)
        if opset(self.model.opset_imports) < 18:
            return self.add(op_type, x, axes=[axis], keepdims=0)
        return self.add(op_type, x, self.constant(ir.tensor([axis], ir.DataType.INT64)), keepdims=0)

    def place(self, visit: Visit, visit_in_body: Visit | None = None) -> None:
        """What `visit` adds for a node follows that node, whose results can then be freed.

        `visit_in_body` is called for the nodes inside an If, Loop or Scan. Each figure that it adds must be one number,
        of which the highest over all iterations is kept if its kind is in `HIGHEST`, and otherwise the lowest.
        """
        self._walk(self.model.graph, visit, visit_in_body)
        self.model.graph.outputs[:] = self.figures.values()

    def _walk(self, graph: ir.Graph, visit: Visit, visit_in_body: Visit | None) -> None:
        for node in graph:
            self._ordered.append(node)
            visit(node)
            if visit_in_body and is_op(node, "If", "Loop", "Scan"):
                self._hoist(node, visit_in_body)
        graph.extend(self._ordered)  # This moves those that it has.

    def _hoist(self, owner: ir.Node, visit: Visit) -> None:
        """Make the figures of a node's bodies further outputs of that node."""
        outer_figures, outer_nodes = self.figures, self._ordered
        inner: dict[ir.Graph, dict[Figure, ir.Value]] = {}
        for body in bodies(owner):
            self.figures, self._ordered = {}, []
            self._walk(body, visit, visit)
            inner[body] = self.figures
        wanted = [*dict.fromkeys(figure for figures in inner.values() for figure in figures)]
        for body, figures in inner.items():
            self._ordered = []
            for figure in wanted:
                neutral = np.array(-np.inf if figure[1] in HIGHEST else np.inf)  # For the branch that is not taken.
                result = self.add("Cast", figures.get(figure) or self.constant(neutral), to=ir.DataType.DOUBLE)
                result.type, result.shape = ir.TensorType(ir.DataType.DOUBLE), ir.Shape([])
                body.outputs.append(result)
            body.extend(self._ordered)
        self.figures, self._ordered = outer_figures, outer_nodes

        first_new = len(owner.outputs)
        owner.resize_outputs(first_new + len(wanted))
        for name in {"scan_output_axes", "scan_output_directions"}.intersection(owner.attributes):
            owner.attributes[name] = ir.AttrInt64s(name, [*owner.attributes[name].as_ints(), *[0] * len(wanted)])
        for figure, result in zip(wanted, owner.outputs[first_new:], strict=True):
            result.name = self._editor.new_value(f"{figure[0]}/hoisted").name
            extreme = "Max" if figure[1] in HIGHEST else "Min"
            reduced = self.reduce(f"Reduce{extreme}", result)
            if namesake := self.figures.get(figure):  # Two bodies may use one name.
                reduced = self.add(extreme, reduced, self.add("Cast", namesake, to=ir.DataType.DOUBLE))
            self.figures[figure] = reduced

    def run(self, workspace: Workspace, feeds: Samples) -> Iterator[dict[Figure, Array]]:
        """The figures of each sample. Raises `Refused` if the model does not run."""
        with running(workspace, graphs.serialize(self.model), stored(workspace, feeds.samples), "disable") as (_, all_):
            for result in all_:
                if isinstance(result, str):
                    raise Refused(result)
                yield {figure: result[str(value.name)] for figure, value in self.figures.items()}
