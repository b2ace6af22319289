"""One member's layers as ONNX operators.

Every value is [rows, features] or, for a sequence, [steps * rows, features].
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from accel.errors import setting
from accel.export.nodes import function_runs, passes_on, refusal, slots_of
from accel.export.onnx_graph import Graph
from accel.graph.net import INPUT, Net, Node
from accel.layers.layer import Shape
from accel.layers.maps import margins
from accel.ops.functions import SOFTMAX, function_of

GATES = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2)}
"""Our gates in ONNX's order."""


@dataclass(frozen=True)
class _NodeContext:
    """A node's place in the graph. `unrolled` is the shape (steps, rows, -1), as a value."""

    graph: Graph
    layer: Any
    inputs: list[str]
    shape: Shape
    weights: dict[str, np.ndarray]
    unrolled: str

    @property
    def x(self) -> str:
        return self.inputs[0]

    def on_maps(self, operator: str, *operands: str, **attributes: Any) -> str:
        maps = self.graph.reshape(self.x, 0, *self.shape)
        return self.graph.add("Flatten", self.graph.add(operator, maps, *operands, **attributes))

    def bias(self) -> list[str]:
        return [self.graph.constant(self.weights["bias"])] if self.layer.bias else []


def _dense(context: _NodeContext) -> str:
    weights, tied = context.graph.constant(context.weights["weights"]), bool(context.layer.tied_to)
    return context.graph.add("Gemm", context.x, weights, *context.bias(), transB=int(tied))


def _rbf(context: _NodeContext) -> str:
    # |x|^2 - 2 x.c + |c|^2 cancels badly in float32.
    graph, centres = context.graph, context.weights["centres"].astype(np.float64)
    exact, x = partial(graph.constant, dtype=np.float64), graph.cast(context.x, np.float64)
    squares = graph.add("ReduceSumSquare", x, axes=[1])
    squares = graph.add("Add", squares, graph.add("MatMul", x, exact(-2 * centres)))
    squares = graph.add("Add", squares, exact(np.square(centres).sum(axis=0)))
    factors = exact(-0.5 * np.exp(-2 * context.weights["log_widths"].astype(np.float64)))
    return graph.add("Exp", graph.cast(graph.add("Mul", squares, factors), np.float32))


def _piecewise_linear(context: _NodeContext) -> str:
    graph, (sources, table) = context.graph, context.layer.ramps
    centre, slope, low, high = map(graph.constant, table.T)
    y = graph.add("Mul", graph.add("Sub", graph.take(context.x, sources), centre), slope)
    return graph.add("Min", graph.add("Max", y, low), high)


def _convolution(context: _NodeContext) -> str:
    window, transposed = context.layer.window(context.shape), context.layer.transposed
    after = window.overhang
    kernels = context.graph.constant(context.weights["weights"].transpose(3, 0, 1, 2))
    pads = [*window.padding, *(max(lines, 0) for lines in after)]
    if not transposed:
        return context.on_maps("Conv", kernels, *context.bias(), strides=window.stride, pads=pads)
    # Lines that no window reaches are padded on, since runtimes limit `output_padding`.
    graph = context.graph
    maps = graph.add(
        "ConvTranspose", graph.reshape(context.x, 0, *context.shape), kernels, strides=window.stride
    )
    edges = [0, 0, *(-lines for lines in window.padding), 0, 0, *(-lines for lines in after)]
    maps = graph.add("Pad", maps, graph.integers(edges))
    for bias in context.bias():
        maps = graph.add("Add", maps, graph.reshape(bias, -1, 1, 1))
    return graph.add("Flatten", maps)


def _pool(operator: str, context: _NodeContext) -> str:
    window = context.layer.window(context.shape)
    return context.on_maps(operator, kernel_shape=window.kernel, strides=window.stride)


def _pad(context: _NodeContext) -> str:
    top, bottom, left, right = margins(context.layer.padding)
    return context.on_maps("Pad", context.graph.integers([0, 0, top, left, 0, 0, bottom, right]))


def _batch_norm(context: _NodeContext) -> str:
    arrays = [
        context.graph.constant(context.weights[n]) for n in ("scale", "shift", "mean", "variance")
    ]
    return context.on_maps("BatchNormalization", *arrays, epsilon=float(context.layer.epsilon))


def _last(graph: Graph, steps: str) -> str:
    return graph.add("Gather", steps, graph.integers(-1), axis=0)


def _recurrent(context: _NodeContext) -> str:
    graph, layer, weights = context.graph, context.layer, context.weights

    def gates(array: np.ndarray) -> np.ndarray:
        parts = np.split(array.T, layer.cell.gates)
        return np.concatenate([parts[gate] for gate in GATES[layer.kind]])[None]

    biases = weights["bias"], weights.get("state_bias", np.zeros_like(weights["bias"]))
    states = graph.add(
        layer.kind.upper(),
        graph.add("Reshape", context.x, context.unrolled),
        graph.constant(gates(weights["input_weights"])),
        graph.constant(gates(weights["state_weights"])),
        graph.constant(np.hstack([gates(bias) for bias in biases])),
        hidden_size=layer.size,
        linear_before_reset=1 if layer.kind == "gru" else None,
    )
    return graph.reshape(states if layer.sequences else _last(graph, states), -1, layer.size)


SUMS: dict[str, Callable[[_NodeContext], str]] = {
    "dense": _dense,
    "rbf": _rbf,
    "piecewise_linear": _piecewise_linear,
    "conv": _convolution,
    "conv_transpose": _convolution,
    "max_pool": partial(_pool, "MaxPool"),
    "average_pool": partial(_pool, "AveragePool"),
    "global_average_pool": lambda s: s.on_maps("GlobalAveragePool"),
    "pad": _pad,
    "batch_norm": _batch_norm,
    "lstm": _recurrent,
    "gru": _recurrent,
    "last": lambda s: _last(s.graph, s.graph.add("Reshape", s.x, s.unrolled)),
    "sum": lambda s: s.graph.add("Sum", *s.inputs),
    "multiply": lambda s: reduce(partial(s.graph.add, "Mul"), s.inputs),
    "one_minus": lambda s: s.graph.add("Sub", s.graph.constant(1), s.x),
    "concatenate": lambda s: s.graph.join(s.inputs),
    "select": lambda s: s.graph.take(s.x, s.layer.features),
}


def _activated(graph: Graph, net: Net, node: Node, sums: str) -> str:
    parts = []
    for start, size, function in function_runs(net, node):
        whole = size == math.prod(net.shapes[node.name])
        run = sums if whole else graph.take(sums, range(start, start + size))
        if function == SOFTMAX:
            parts.append(graph.add("Softmax", run, axis=-1))
        else:
            parts.append(graph.formula(function_of(function).value, run))
    return graph.join(parts)


def check_layers(net: Net) -> None:
    """Refuse a net that ONNX's operators cannot hold."""
    for node in net.nodes.values():
        if node.layer.kind not in SUMS and not passes_on(net, node):
            if node.layer.delays:
                raise refusal(node, "ONNX", f"try {setting('format', 'c')}")
            raise refusal(node, "ONNX", "it has only lstm and gru cells")


def member_output(graph: Graph, net: Net, weights: np.ndarray, x: str, unrolled: str) -> str:
    """Add the operators of the member that has these `weights`, and give its output."""
    values = {INPUT: x}
    for node in (node for stage in net.groups for node in stage.nodes):
        inputs = [values[name] for name in node.inputs]
        slots = slots_of(net, node).items()
        parameters = {
            name: weights[slot.span].reshape(slot.parameter.shape) for name, slot in slots
        }
        context = _NodeContext(
            graph, node.layer, inputs, net.shapes[node.inputs[0]], parameters, unrolled
        )
        sums = context.x if passes_on(net, node) else SUMS[node.layer.kind](context)
        values[node.name] = _activated(graph, net, node, sums)
    return values[net.output]
