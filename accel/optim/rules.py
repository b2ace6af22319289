"""Optimisers that treat each weight alone. optim/update.py says what their two forms see."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from accel.optim.optimizer import Step, StepArrays
from accel.optim.schedules import rates_by_schedule
from accel.optim.update import ElementwiseOptimizer, StepInfo
from accel.validation import check_float

MIN_EPSILON = 1e-37
"""Anything smaller is zero in float32, and a weight with no gradient would get 0 / 0."""


@dataclass(frozen=True)
class Momentum(ElementwiseOptimizer):
    """v = momentum v + g; w -= rate v, or rate (g + momentum v) with Nesterov's look-ahead.

    Polyak (1964); Sutskever and others (2013).
    """

    momentum: float = 0.9
    nesterov: bool = False

    default_rates: ClassVar = rates_by_schedule(0.1, constant=0.02)
    momentum_field = "momentum"
    state = ("velocity",)
    fragment = """velocity = momentum * velocity + g;
            w -= rate * (nesterov != 0.0f ? g + momentum * velocity : velocity);"""

    def __post_init__(self) -> None:
        check_float("momentum", self.momentum, 0, np.nextafter(1, 2))

    def apply(self, now: StepInfo, w: np.ndarray, g: np.ndarray, state: list[np.ndarray]) -> None:
        (velocity,) = state
        velocity *= self.momentum
        velocity += g
        np.multiply(g + self.momentum * velocity if self.nesterov else velocity, now.rate, out=g)
        w -= g


@dataclass(frozen=True)
class Adam(ElementwiseOptimizer):
    """m and v are running means of g and g^2, corrected for their start at 0;
    w -= rate m / (sqrt(v) + epsilon). Kingma and Ba (2015).
    """

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    default_rates: ClassVar = rates_by_schedule(0.005, constant=0.001)
    momentum_field = "beta1"
    state: ClassVar[tuple[str, ...]] = ("mean", "square")
    prelude = """const float warm = sqrt(bias_correction(beta2, step));
        const float stride = rate * warm / bias_correction(beta1, step);"""
    fragment = """mean = beta1 * mean + (1.0f - beta1) * g;
            square = beta2 * square + (1.0f - beta2) * g * g;
            w -= stride * mean / (sqrt(square) + epsilon * warm);"""

    def __post_init__(self) -> None:
        check_float("beta1", self.beta1, 0, 1)
        check_float("beta2", self.beta2, 0, 1)
        check_float("epsilon", self.epsilon, MIN_EPSILON)

    def apply(self, now: StepInfo, w: np.ndarray, g: np.ndarray, state: list[np.ndarray]) -> None:
        mean, square = state
        warm = (1 - self.beta2**now.step) ** 0.5
        g *= 1 - self.beta1
        mean *= self.beta1
        mean += g
        g *= g
        g *= (1 - self.beta2) / (1 - self.beta1) ** 2
        square *= self.beta2
        square += g
        np.sqrt(square, out=g)
        g += self.epsilon * warm
        np.divide(mean, g, out=g)
        g *= now.rate * (warm / (1 - self.beta1**now.step))
        w -= g


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam, but weight decay is w -= rate decay w. Loshchilov and Hutter (2019)."""

    decoupled = True


@dataclass(frozen=True)
class AveragedAdamW(AdamW):
    """AdamW that also keeps a running `average` of the weights, over about the last `span` of
    the steps so far, and predicts with it. Polyak and Juditsky (1992); Izmailov and others (2018).
    """

    span: float = 0.1

    state: ClassVar = (*Adam.state, "average")
    prelude = (
        Adam.prelude + "\n        const float fresh = 1.0f / (1.0f + span_share * (step - 1.0f));"
    )
    fragment = Adam.fragment + "\n            average += fresh * (w - average);"

    def arguments(self) -> dict[str, float | int]:
        arguments = super().arguments()
        arguments["span_share"] = arguments.pop("span")  # the kernel has a span of its own
        return arguments

    def step(self, arrays: StepArrays) -> Step:
        step = super().step(arrays)
        return replace(step, predicting_weights=step.state["average"])

    def apply(self, now: StepInfo, w: np.ndarray, g: np.ndarray, state: list[np.ndarray]) -> None:
        *moments, average = state
        super().apply(now, w, g, moments)
        average += (w - average) / (1 + self.span * (now.step - 1))


@dataclass(frozen=True)
class Adagrad(ElementwiseOptimizer):
    """s += g^2; w -= rate g / (sqrt(s) + epsilon). Duchi, Hazan and Singer (2011)."""

    epsilon: float = 1e-10

    default_rates: ClassVar = rates_by_schedule(0.05, constant=0.02)
    state = ("squares",)
    fragment = """squares += g * g;
            w -= rate * g / (sqrt(squares) + epsilon);"""

    def __post_init__(self) -> None:
        check_float("epsilon", self.epsilon, MIN_EPSILON)

    def apply(self, now: StepInfo, w: np.ndarray, g: np.ndarray, state: list[np.ndarray]) -> None:
        (squares,) = state
        squares += g * g
        g /= np.sqrt(squares) + self.epsilon
        g *= now.rate
        w -= g


@dataclass(frozen=True)
class RMSprop(ElementwiseOptimizer):
    """s = alpha s + (1 - alpha) g^2; v = momentum v + g / (sqrt(s) + epsilon); w -= rate v.

    If `centered`, the square of the gradient's running mean is taken from s under the root.
    Tieleman and Hinton (2012); Graves (2013). The defaults are PyTorch's.
    """

    alpha: float = 0.99
    epsilon: float = 1e-8
    momentum: float = 0.0
    centered: bool = False

    default_rates: ClassVar = rates_by_schedule(0.01, constant=0.01)
    momentum_field = "momentum"
    state = ("square", "mean", "velocity")
    fragment = """square = alpha * square + (1.0f - alpha) * g * g;
            mean = alpha * mean + centered * (1.0f - alpha) * g;
            const vec variance = fn_max(square - mean * mean, splat(0.0f));
            velocity = momentum * velocity + g / (sqrt(variance) + epsilon);
            w -= rate * velocity;"""

    def __post_init__(self) -> None:
        check_float("alpha", self.alpha, 0, 1)
        check_float("epsilon", self.epsilon, MIN_EPSILON)
        check_float("momentum", self.momentum, 0, 1)

    def apply(self, now: StepInfo, w: np.ndarray, g: np.ndarray, state: list[np.ndarray]) -> None:
        square, mean, velocity = state
        square += (1 - self.alpha) * (g * g - square)
        if self.centered:
            mean += (1 - self.alpha) * (g - mean)
        variance = np.maximum(square - mean * mean, 0) if self.centered else square
        g /= np.sqrt(variance) + self.epsilon
        velocity *= self.momentum
        velocity += g
        w -= now.rate * velocity
