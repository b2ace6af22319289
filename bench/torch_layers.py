"""Our layers and their weights as PyTorch's own modules."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from accel.bench.entry import Unavailable
from accel.bench.work import split_layers
from accel.graph.net import Net
from accel.layers import GRU, LSTM, AveragePool, BatchNorm, Conv, Dense, Layer, MaxPool
from accel.layers.layer import Shape

FUNCTIONS: dict[str, Callable[[], nn.Module]] = {
    "linear": nn.Identity,
    "relu": partial(nn.ReLU, inplace=True),
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "softmax": partial(nn.Softmax, dim=1),
}
Parameters = dict[str, np.ndarray]


class _Cells(nn.Module):
    def __init__(self, cells: nn.Module, sequences: bool) -> None:
        super().__init__()
        self.cells, self.sequences = cells, sequences

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        states = self.cells(x)[0]
        return states if self.sequences else states[:, -1]


def _loaded(module: nn.Module, **values: np.ndarray | None) -> nn.Module:
    module.load_state_dict({k: torch.tensor(v.copy()) for k, v in values.items() if v is not None})
    return module


def _recurrent(layer: LSTM | GRU, parameters: Parameters) -> nn.Module:
    kind = nn.LSTM if isinstance(layer, LSTM) else nn.GRU
    cells = _loaded(
        kind(len(parameters["input_weights"]), layer.size, batch_first=True),
        weight_ih_l0=parameters["input_weights"].T,
        weight_hh_l0=parameters["state_weights"].T,
        bias_ih_l0=parameters["bias"],
        bias_hh_l0=parameters.get("state_bias", np.zeros_like(parameters["bias"])),
    )
    # PyTorch's LSTM has a second bias, which would learn at twice the rate of our one.
    cells.get_parameter("bias_hh_l0").requires_grad_("state_bias" in parameters)
    return _Cells(cells, layer.sequences)


def _modules(layer: Layer, parameters: Parameters, shape: Shape) -> list[nn.Module]:
    if isinstance(layer, LSTM | GRU):
        return [_recurrent(layer, parameters)]
    if isinstance(layer, Dense) and not layer.tied_to:
        linear = nn.Linear(len(parameters["weights"]), layer.size, layer.bias)
        flatten: list[nn.Module] = [nn.Flatten()] if len(shape) > 1 else []
        return [
            *flatten,
            _loaded(linear, weight=parameters["weights"].T, bias=parameters.get("bias")),
        ]
    if isinstance(layer, BatchNorm):  # it scores with the test rows' own statistics
        norm = nn.BatchNorm2d if len(shape) == 3 else nn.BatchNorm1d
        module = norm(shape[0], layer.epsilon, track_running_stats=False)
        return [_loaded(module, weight=parameters["scale"], bias=parameters["shift"])]
    if isinstance(layer, MaxPool | AveragePool):
        window = layer.window(shape)
        kind = nn.MaxPool2d if isinstance(layer, MaxPool) else nn.AvgPool2d
        return [kind(window.kernel, window.stride)]
    if isinstance(layer, Conv) and isinstance(layer.padding, str) and not layer.tied_to:
        window = layer.window(shape)
        conv = nn.Conv2d(
            shape[0], layer.maps, window.kernel, window.stride, layer.padding, bias=layer.bias
        )
        return [
            _loaded(
                conv,
                weight=parameters["weights"].transpose(3, 0, 1, 2),
                bias=parameters.get("bias"),
            )
        ]
    raise Unavailable(f"there is no translation of {layer}")


def translate(net: Net, weights: np.ndarray, device: str, layout: torch.memory_format) -> nn.Module:
    """A chain of layers with weights [net.size]. It stops short of the output function."""
    modules: list[nn.Module] = []
    for node, (layer, parameters) in zip(
        net.nodes.values(), split_layers(net, weights), strict=True
    ):
        modules += _modules(layer, parameters, net.input_shapes(node)[0])
        if node.name != net.output and layer.function != "linear":
            modules.append(FUNCTIONS[str(layer.function)]())
    chain: Any = nn.Sequential(*modules)
    return chain.to(device, memory_format=layout)
