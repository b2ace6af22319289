"""A net that grows by one layer for each operator of a traced module."""

import re
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from accel.graph.net import INPUT, Net, Node
from accel.layers import Activation, Layer, Reshape
from accel.layers.layer import Shape


class Unsupported(Exception):
    """An operator, or a use of it, that no layer can stand for. The text says which use."""


@dataclass(frozen=True)
class Value:
    """A tensor that depends on the input: a node's output, and one row's shape at one step.

    steps_axis: where PyTorch has the steps, if it is a sequence: 0 or 1.
    """

    name: str
    shape: Shape
    steps_axis: int | None = None

    @property
    def leading(self) -> int:
        """The axes before `shape`."""
        return 1 if self.steps_axis is None else 2


class Builder:
    """`title` names the layers that are added next. `shape` is PyTorch's for their result."""

    def __init__(self, input_shape: Shape, sequence: bool) -> None:
        self.input = Value(INPUT, input_shape, 1 if sequence else None)
        self.nodes: dict[str, Node] = {}
        self.parameters: dict[str, np.ndarray] = {}
        self.title, self.shape = "", tuple[int, ...]()
        self._used: set[int] = set()

    def take(self, *tensors: Any) -> list[Any]:
        """A layer's parameters as arrays. Each may belong to one layer only."""
        for tensor in (tensor for tensor in tensors if tensor is not None):
            if isinstance(tensor, Value):
                raise Unsupported("with weights that depend on the input")
            if tensor.grad_fn is not None:
                raise Unsupported("with weights that are computed from other parameters")
            if id(tensor) in self._used:
                raise Unsupported("with weights that another layer shares")
            self._used.add(id(tensor))
        return [None if tensor is None else tensor.detach().numpy() for tensor in tensors]

    def add(self, layer: Layer, *inputs: Value, learns: bool = True, **parameters: Any) -> Value:
        """The layer's output."""
        if not all(isinstance(value, Value) for value in inputs):
            raise Unsupported("with a tensor that does not depend on the input")
        if len({value.steps_axis for value in inputs}) > 1:
            raise Unsupported("of tensors with their steps on different axes")
        name = base = re.sub(r"\W", "_", self.title)
        count = 1
        while name in self.nodes or name == INPUT:
            name = f"{base}_{(count := count + 1)}"
        self.nodes[name] = Node(name, layer, [value.name for value in inputs], float(learns))
        self.parameters |= {f"{name}.{key}": value for key, value in parameters.items()}
        shape = layer.output_shape([value.shape for value in inputs])
        return Value(name, shape, inputs[0].steps_axis if layer.keeps_steps else None)

    def reshaped(self, value: Value, shape: Shape) -> Value:
        return value if value.shape == shape else self.add(Reshape(shape), value)

    def net(self, output: Value) -> Net:
        """What leads to `output`, with each activation in the layer before it where it can be."""
        needed, readers = {output.name}, {output.name: 1}
        for node in reversed(self.nodes.values()):
            for name in node.inputs if node.name in needed else ():
                needed.add(name)
                readers[name] = readers.get(name, 0) + 1
        nodes, merged = dict[str, Node](), dict[str, str]()
        for node in (node for node in self.nodes.values() if node.name in needed):
            source = nodes.get(node.inputs[0])
            if (
                isinstance(node.layer, Activation)
                and source
                and readers[source.name] == 1
                and _takes_activation(source.layer)
            ):
                fused: Any = {"activation": node.layer.activation}
                nodes[source.name] = replace(source, layer=replace(source.layer, **fused))
                merged[node.name] = source.name
            else:
                nodes[node.name] = replace(node, inputs=[merged.get(n, n) for n in node.inputs])
        sequence, last = self.input.steps_axis is not None, merged.get(output.name, output.name)
        return Net(self.input.shape, [*nodes.values()], sequence=sequence, output=last)


def _takes_activation(layer: Layer) -> bool:
    return layer.function == "linear" and any(field.name == "activation" for field in fields(layer))
