"""PyTorch's elementwise operators as activation functions, from their further arguments."""

from collections.abc import Callable

from accel.ops.formula import Formula
from accel.ops.functions import Activation, Function

# The error function, by formula 7.1.26 of Abramowitz and Stegun, which is right to 1.5e-7.
_T = "(1 / (1 + 0.2316419 * abs(x)))"
_SERIES = "0"
for _factor in (0.5307027145, -0.7265760135, 0.7107068705, -0.142248368, 0.127414796):
    _SERIES = f"{_T} * ({_factor} + {_SERIES})"
_NORMAL_CDF = f"(0.5 + sign(x) * (0.5 - {_SERIES} * exp(-0.5 * x * x)))"
_TANH = "tanh(0.7978845608 * (x + 0.044715 * x ** 3))"


def function(name: str, value: str, slope: str) -> Function:
    return Function(name, Formula(value), Formula(slope))


def _leaky_relu(slope: float = 0.01) -> Activation:
    if slope == 0.01:
        return "leaky_relu"
    return function("leaky_relu", f"x if x > 0 else {slope} * x", f"1 if x > 0 else {slope}")


def _elu(alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Activation:
    below = f"{alpha * scale} * exp({input_scale} * min(x, 0))"
    value = f"{scale} * x if x > 0 else {below} - {alpha * scale}"
    return function("elu", value, f"{scale} if x > 0 else {input_scale} * {below}")


def _gelu(approximate: str = "none") -> Activation:
    if approximate == "tanh":
        steepness = f"(1 - {_TANH} ** 2) * (0.3989422804 + 0.05351612220 * x * x)"
        return function(
            "gelu", f"0.5 * x * (1 + {_TANH})", f"0.5 + 0.5 * {_TANH} + x * {steepness}"
        )
    return function(
        "gelu", f"x * {_NORMAL_CDF}", f"{_NORMAL_CDF} + 0.3989422804 * x * exp(-0.5 * x * x)"
    )


def _hardtanh(low: float = -1, high: float = 1) -> Activation:
    return function(
        "hardtanh", f"min(max(x, {low}), {high})", f"1 if y > {low} and y < {high} else 0"
    )


def _softplus(beta: float = 1, _threshold: float = 20) -> Activation:
    if beta == 1:
        return "softplus"
    return function("softplus", f"softplus({beta} * x) / {beta}", f"sigmoid({beta} * x)")


ACTIVATIONS: dict[str, Callable[..., Activation]] = {
    "relu": lambda: "relu",
    "sigmoid": lambda: "sigmoid",
    "silu": lambda: "silu",
    "tanh": lambda: "tanh",
    "leaky_relu": _leaky_relu,
    "elu": _elu,
    "celu": lambda alpha=1: _elu(alpha, 1, 1 / alpha),
    "selu": lambda: _elu(1.6732632423543772, 1.0507009873554805),
    "gelu": _gelu,
    "hardtanh": _hardtanh,
    "relu6": lambda: _hardtanh(0, 6),
    "softplus": _softplus,
    "hardsigmoid": lambda: function(
        "hardsigmoid", "min(max(x / 6 + 0.5, 0), 1)", "1 / 6 if abs(x) < 3 else 0"
    ),
    "hardswish": lambda: function(
        "hardswish",
        "x * min(max(x / 6 + 0.5, 0), 1)",
        "0 if x < -3 else 1 if x > 3 else x / 3 + 0.5",
    ),
    "mish": lambda: function(
        "mish",
        "x * tanh(softplus(x))",
        "tanh(softplus(x)) + x * sigmoid(x) * (1 - tanh(softplus(x)) ** 2)",
    ),
    "log_sigmoid": lambda: function("log_sigmoid", "-softplus(-x)", "1 - exp(y)"),
    "abs": lambda: function("abs", "abs(x)", "sign(x)"),
    "neg": lambda: function("neg", "-x", "-1"),
    "exp": lambda: function("exp", "exp(x)", "y"),
    "sin": lambda: function("sin", "sin(x)", "cos(x)"),
    "reciprocal": lambda: function("reciprocal", "1 / x", "-y * y"),
}
LOG = function("log", "log(max(x, 1e-37))", "1 / max(x, 1e-37)")
