"""Update rules. Each is one class: its numpy form, and the same step for kernels/update.cl.

Both forms see the weights `w`, the gradient `g` with the decay already in it, the scheduled
`rate`, the count `step` from 1, and the rule's `state`, which starts as zeros.
"""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import ClassVar

import numpy as np


@dataclass(frozen=True)
class Moment:
    """What a numpy form knows besides the arrays. `rate` and `worse` are [members, 1]."""

    step: int
    rate: np.ndarray
    worse: np.ndarray


@dataclass(frozen=True)
class Rule(ABC):
    """How a gradient changes the weights. Its fields reach the kernel as arguments."""

    state: ClassVar[tuple[str, ...]]
    fragment: ClassVar[str]
    prelude: ClassVar[str] = ""

    def arguments(self) -> dict[str, float | int]:
        """The settings, by the names that the fragment uses."""
        return {name: float(value) for name, value in asdict(self).items()}

    @abstractmethod
    def apply(self, now: Moment, w: np.ndarray, g: np.ndarray, state: list[np.ndarray]) -> None:
        """Update `w` and `state` in place; `g` may be used as scratch. All are [members, n]."""


@dataclass(frozen=True)
class Momentum(Rule):
    """v = momentum v + g; w -= rate v, or rate (g + momentum v) with Nesterov's look-ahead.

    Polyak (1964); Sutskever and others (2013).
    """

    momentum: float = 0.9
    nesterov: bool = False

    state = ("velocity",)
    fragment = """velocity = momentum * velocity + g;
            w -= rate * (nesterov != 0.0f ? g + momentum * velocity : velocity);"""

    def apply(self, now: Moment, w: np.ndarray, g: np.ndarray, state: list[np.ndarray]) -> None:
        (velocity,) = state
        velocity *= self.momentum
        velocity += g
        np.multiply(g + self.momentum * velocity if self.nesterov else velocity, now.rate, out=g)
        w -= g


@dataclass(frozen=True)
class Adam(Rule):
    """m and v are running means of g and g^2, corrected for their start at 0;
    w -= rate m / (sqrt(v) + epsilon). Kingma and Ba (2015).
    """

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    state = ("mean", "square")
    prelude = """const float warm = sqrt(1.0f - pow(beta2, step));
        const float stride = rate * warm / (1.0f - pow(beta1, step));"""
    fragment = """mean = beta1 * mean + (1.0f - beta1) * g;
            square = beta2 * square + (1.0f - beta2) * g * g;
            w -= stride * mean / (sqrt(square) + epsilon * warm);"""

    def apply(self, now: Moment, w: np.ndarray, g: np.ndarray, state: list[np.ndarray]) -> None:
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
class Adagrad(Rule):
    """s += g^2; w -= rate g / (sqrt(s) + epsilon). Duchi, Hazan and Singer (2011)."""

    epsilon: float = 1e-10

    state = ("squares",)
    fragment = """squares += g * g;
            w -= rate * g / (sqrt(squares) + epsilon);"""

    def apply(self, now: Moment, w: np.ndarray, g: np.ndarray, state: list[np.ndarray]) -> None:
        (squares,) = state
        squares += g * g
        g /= np.sqrt(squares) + self.epsilon
        g *= now.rate
        w -= g
