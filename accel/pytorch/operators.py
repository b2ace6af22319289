"""A rule for each of PyTorch's operators, which adds its layers. Arguments are as in ATen."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from accel import layers
from accel.pytorch.activations import ACTIVATIONS, LOG, function
from accel.pytorch.builder import Builder, Unsupported, Value

LastStates = tuple[Value, ...]
"""A recurrent module's last state in each of its layers, which PyTorch stacks on a first axis."""


def _refuse_unless(condition: object, use: str) -> None:
    if not condition:
        raise Unsupported(use)


def _linear(b: Builder, x: Value, weight: Any, bias: Any = None) -> Value:
    _refuse_unless(len(x.shape) == 1, "on more than one axis of features; flatten them first")
    weights, biases = b.take(weight, bias)
    layer = layers.Dense(len(weights), bias=bias is not None)
    return b.add(layer, x, learns=weight.requires_grad, weights=weights.T, bias=biases)


def _pair(sizes: Sequence[int] | int, x: Value, fill: int) -> tuple[int, int]:
    """Signals of one axis become maps of one line."""
    sizes = [sizes] if isinstance(sizes, int) else sizes
    return (fill, sizes[0]) if len(x.shape) == 2 else (sizes[0], sizes[-1])


def _on_maps(b: Builder, x: Value, *chain: layers.Layer, **parameters: Any) -> Value:
    _refuse_unless(len(x.shape) in (2, 3) and x.steps_axis is None, "on what is not maps")
    x = b.reshaped(x, (x.shape[0], 1, x.shape[1]) if len(x.shape) == 2 else x.shape)
    for layer in chain:
        x = b.add(layer, x, **parameters)
    return b.reshaped(x, b.shape[1:])


def _conv(
    b: Builder,
    x: Value,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    more: Any = None,
) -> Value:
    _refuse_unless(groups == 1, "with groups")
    _refuse_unless(np.all(np.equal(dilation, 1)), "with dilation")
    weights, biases = b.take(weight, bias)
    weights = weights[:, :, None] if weights.ndim == 3 else weights
    padding = padding if isinstance(padding, str) else _pair(padding, x, 0)
    sliding = weights.shape[2:], _pair(stride, x, 1), padding
    layer: layers.Layer = layers.Conv(len(weights), *sliding, bias=bias is not None)
    if more is not None:
        layer = layers.ConvTranspose(
            weights.shape[1], *sliding, bias=bias is not None, output_padding=_pair(more, x, 0)
        )
    return _on_maps(
        b, x, layer, learns=weight.requires_grad, weights=weights.transpose(1, 2, 3, 0), bias=biases
    )


def _conv_transpose(
    b: Builder,
    x: Value,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    more: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Value:
    return _conv(b, x, weight, bias, stride, padding, dilation, groups, more)


def _pool(
    b: Builder, kind: Any, x: Value, size: Any, stride: Any, padding: Any, ceil_mode: bool
) -> Value:
    _refuse_unless(not ceil_mode, "with ceil_mode")
    pool = kind(_pair(size, x, 1), _pair(stride or size, x, 1))
    return _on_maps(b, x, *([layers.Pad(_pair(padding, x, 0))] if np.any(padding) else []), pool)


def _max_pool(
    b: Builder,
    x: Value,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Value:
    _refuse_unless(np.all(np.equal(dilation, 1)), "with dilation")
    # Padding with zeros is the same as with minus infinity if no value is below zero.
    is_rectified = x.name in b.nodes and b.nodes[x.name].layer.function == "relu"
    _refuse_unless(is_rectified or not np.any(padding), "with padding, unless it follows a ReLU")
    return _pool(b, layers.MaxPool, x, size, stride, padding, ceil_mode)


def _avg_pool(
    b: Builder,
    x: Value,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: Any = None,
) -> Value:
    _refuse_unless(
        divisor is None and (count_padding or not np.any(padding)), "with another divisor"
    )
    return _pool(b, layers.AveragePool, x, size, stride, padding, ceil_mode)


def _adaptive_pool(kind: Any, b: Builder, x: Value, _size: Any) -> Value:
    sizes, left = np.divmod(x.shape[1:], b.shape[2:])
    _refuse_unless(not left.any(), "to a size that does not divide its input's")
    if kind is layers.AveragePool and math.prod(b.shape[2:]) == 1:
        return _on_maps(b, x, layers.GlobalAveragePool())
    return _on_maps(b, x, kind(_pair(sizes.tolist(), x, 1)))


def _mean(b: Builder, x: Value, axes: Any = (), keepdim: bool = False) -> Value:
    over = sorted(axis % (1 + len(x.shape)) for axis in axes or ())
    _refuse_unless(
        over and over == list(range(2, 1 + len(x.shape))), "over other axes than a map's"
    )
    return _on_maps(b, x, layers.GlobalAveragePool())


def _pad(
    b: Builder, x: Value, sizes: Sequence[int], mode: str = "constant", value: Any = 0
) -> Value:
    _refuse_unless(mode == "constant" and not value and min(sizes) >= 0, "with anything but zeros")
    _refuse_unless(len(sizes) < 2 * len(x.shape), "of channels")
    left, right, top, bottom = (*sizes, 0, 0)[:4]
    return _on_maps(b, x, layers.Pad((top, bottom, left, right)))


def _batch_norm(
    b: Builder,
    x: Value,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    _training: bool,
    momentum: float,
    epsilon: float,
    *_: Any,
) -> Value:
    _refuse_unless(
        weight is not None and mean is not None, "without affine and track_running_stats"
    )
    _refuse_unless(x.steps_axis is None, "of a sequence")
    parameters = dict(
        zip(
            ("scale", "shift", "mean", "variance"),
            b.take(weight, bias, mean, variance),
            strict=True,
        )
    )
    layer = layers.BatchNorm(momentum=min(momentum, 0.99) or 0.1, epsilon=epsilon)
    return b.add(layer, x, learns=weight.requires_grad, **parameters)


def _activation(name: str, b: Builder, x: Value, *arguments: Any, **options: Any) -> Value:
    return b.add(layers.Activation(ACTIVATIONS[name](*arguments, **options)), x)


def _softmax(b: Builder, x: Value, axis: int, *_: Any) -> Value:
    _refuse_unless(
        len(x.shape) == 1 and axis in (-1, x.leading), "over another axis than the features"
    )
    return b.add(layers.Softmax(), x)


def _affine(b: Builder, x: Value, factor: Any = 1, offset: Any = 0) -> Value:
    for constant in (factor, offset):
        is_number = isinstance(constant, int | float) or (
            constant.numel() == 1 and not constant.requires_grad
        )
        _refuse_unless(is_number, "with a parameter or a constant tensor")
    if (factor, offset) == (1, 0):
        return x
    scaled = function("affine", f"{float(factor)} * x + {float(offset)}", f"{float(factor)}")
    return b.add(layers.Activation(scaled), x)


def _add(b: Builder, x: Any, y: Any, alpha: float = 1) -> Value:
    if isinstance(x, Value) and isinstance(y, Value):
        _refuse_unless(x.shape == y.shape, "with broadcasting")
        return b.add(layers.Sum(), x, _affine(b, y, alpha))
    return _affine(b, x, 1, y * alpha) if isinstance(x, Value) else _affine(b, y, alpha, x)


def _mul(b: Builder, x: Any, y: Any) -> Value:
    if isinstance(x, Value) and isinstance(y, Value):
        _refuse_unless(x.shape == y.shape, "with broadcasting")
        return b.add(layers.Multiply(), x, y)
    return _affine(b, x, y) if isinstance(x, Value) else _affine(b, y, x)


def _div(b: Builder, x: Any, y: Any) -> Value:
    return _mul(b, x, _activation("reciprocal", b, y) if isinstance(y, Value) else 1 / y)


def _cat(b: Builder, values: Sequence[Value], axis: int = 0) -> Value:
    first = next(value for value in values if isinstance(value, Value))
    _refuse_unless(axis % len(b.shape) == first.leading, "along another axis than the channels")
    return values[0] if len(values) == 1 else b.add(layers.Concatenate(), *values)


def _view(b: Builder, x: Value | LastStates, *_: Any, **__: Any) -> Value:
    if not isinstance(x, Value):
        _refuse_unless(len(x) == 1, "of several layers' states; take the last with [-1]")
        x = x[0]
    shape = b.shape[x.leading :] or (1,)
    _refuse_unless(math.prod(shape) == math.prod(x.shape), "that mixes rows or steps with features")
    return b.reshaped(x, shape)


def _select(b: Builder, x: Value | LastStates, axis: int, index: int) -> Value:
    if not isinstance(x, Value):
        _refuse_unless(axis == 0, "of the states along another axis than the layers")
        return x[index]
    if axis % (x.leading + len(x.shape)) == x.steps_axis:
        _refuse_unless(index == -1, "of another step than -1")
        return b.add(layers.Last(), x)
    return _slice(b, x, axis, index, index + 1 or None)


def _slice(
    b: Builder, x: Value, axis: int = 0, start: Any = None, stop: Any = None, step: int = 1
) -> Value:
    if not start and step == 1 and (stop is None or stop > 2**60):
        return x
    axis = axis % (x.leading + len(x.shape)) - x.leading
    _refuse_unless(axis >= 0, "of rows or steps")
    places = np.arange(math.prod(x.shape)).reshape(x.shape)
    taken = places.take(range(x.shape[axis])[start:stop:step], axis).ravel().tolist()
    return _view(b, b.add(layers.Select(taken), x))


def _permute(b: Builder, x: Value, order: Sequence[int]) -> Value:
    order = [axis % len(order) for axis in order]
    swaps = (
        isinstance(x, Value) and x.steps_axis is not None and order == [1, 0, *range(2, len(order))]
    )
    _refuse_unless(swaps, "other than of rows with steps")
    return replace(x, steps_axis=1 - (x.steps_axis or 0))


def _transpose(b: Builder, x: Value, one: int, other: int) -> Value:
    order = list(range(len(b.shape)))
    order[one], order[other] = order[other], order[one]
    return _permute(b, x, order)


def _recurrent(
    kind: Any,
    b: Builder,
    x: Value,
    state: Any,
    weights: list[Any],
    biased: bool,
    count: int,
    dropout: float,
    _training: bool,
    both_ways: bool,
    batch_first: bool,
) -> list[Any]:
    _refuse_unless(not both_ways, "that is bidirectional")
    _refuse_unless(
        x.steps_axis == int(batch_first), "that takes the rows as steps; use batch_first=True"
    )
    states = state if isinstance(state, list | tuple) and kind is layers.LSTM else [state]
    is_zero = all(hasattr(s, "any") and not s.requires_grad and not s.any() for s in states)
    _refuse_unless(is_zero, "with a first state other than zeros")
    each, last = 4 if biased else 2, []
    _refuse_unless(len(weights) == each * count, "with proj_size")
    for start in range(0, len(weights), each):
        inner, outer, *biases = b.take(*weights[start : start + each])
        bias, state_bias = biases or np.zeros((2, len(inner)), np.float32)
        own = (
            {"bias": bias + state_bias}
            if kind is layers.LSTM
            else {"bias": bias, "state_bias": state_bias}
        )
        x = b.add(layers.Dropout(dropout), x) if start and dropout else x
        cells = kind(outer.shape[1], sequences=True)
        x = b.add(
            cells,
            x,
            learns=weights[start].requires_grad,
            input_weights=inner.T,
            state_weights=outer.T,
            **own,
        )
        last.append(b.add(layers.Last(), x))
    return [x, tuple(last), Unsupported("of an LSTM's cell state")]


RULES: dict[str, Callable[..., Any]] = {
    "linear": _linear,
    **dict.fromkeys(("conv1d", "conv2d"), _conv),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d"), _conv_transpose),
    **dict.fromkeys(("max_pool1d", "max_pool2d"), _max_pool),
    **dict.fromkeys(("avg_pool1d", "avg_pool2d"), _avg_pool),
    **dict.fromkeys(
        ("adaptive_avg_pool1d", "adaptive_avg_pool2d"), partial(_adaptive_pool, layers.AveragePool)
    ),
    **dict.fromkeys(
        ("adaptive_max_pool1d", "adaptive_max_pool2d"),
        lambda b, x, size: [
            _adaptive_pool(layers.MaxPool, b, x, size),
            Unsupported("of a pool's indices"),
        ],
    ),
    "mean": _mean,
    "pad": _pad,
    "batch_norm": _batch_norm,
    "dropout": lambda b, x, share, _training: b.add(layers.Dropout(share), x),
    **{name: partial(_activation, name) for name in ACTIVATIONS},
    "softmax": _softmax,
    "log_softmax": lambda b, *arguments: b.add(layers.Activation(LOG), _softmax(b, *arguments)),
    "add": _add,
    "sub": lambda b, x, y, alpha=1: _add(b, x, y, -alpha),
    "rsub": lambda b, x, y, alpha=1: _add(b, y, x, -alpha),
    "mul": _mul,
    "div": _div,
    **dict.fromkeys(("cat", "concat", "concatenate"), _cat),
    **dict.fromkeys(("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"), _view),
    **dict.fromkeys(("clone", "contiguous", "alias", "to"), lambda b, x, *_, **__: x),
    "select": _select,
    "slice": _slice,
    "permute": _permute,
    "transpose": _transpose,
    "lstm": partial(_recurrent, layers.LSTM),
    "gru": partial(_recurrent, layers.GRU),
}
