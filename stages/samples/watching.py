"""Making figures about a model's tensors its outputs. Each is reduced inside the graph, so memory stays flat."""

from collections.abc import Callable, Iterator
from typing import Any

import onnx_ir as ir

from ..model import graphs
from ..model.constants import Array
from ..model.editor import Editor
from ..model.reading import opset
from ..runtime.children import Refused
from ..workspace import Workspace
from .records import Samples
from .running import running, stored

Figure = tuple[str, str]
"""A tensor's name, and what is measured of it."""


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
        self.model.graph.register_initializer(value := self._editor.new_value("setting", ir.tensor(array)))
        return value

    def reduce(self, op_type: str, x: ir.Value, axis: int | None = None) -> ir.Value:
        if axis is None:
            return self.add(op_type, x, keepdims=0)
        if opset(self.model.opset_imports) < 18:
            return self.add(op_type, x, axes=[axis], keepdims=0)
        return self.add(op_type, x, self.constant(ir.tensor([axis], ir.DataType.INT64)), keepdims=0)

    def place(self, visit: Callable[[ir.Node], None]) -> None:
        """What `visit` adds for a node follows that node, whose results can then be freed."""
        for node in self.model.graph:
            self._ordered.append(node)
            visit(node)
        self.model.graph.extend(self._ordered)  # This moves those that it has.
        self.model.graph.outputs[:] = self.figures.values()

    def run(self, workspace: Workspace, feeds: Samples) -> Iterator[dict[Figure, Array]]:
        """The figures of each sample. Raises `Refused` if the model does not run."""
        with running(workspace, graphs.serialize(self.model), stored(workspace, feeds.samples), "disable") as (_, all_):
            for result in all_:
                if isinstance(result, str):
                    raise Refused(result)
                yield {figure: result[str(value.name)] for figure, value in self.figures.items()}
