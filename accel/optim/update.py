"""The step that changes the weights: decay, schedule and rule in one pass."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from accel.backends.cores import PASS_WORK, by_members
from accel.backends.launch import KernelShape, Launch
from accel.backends.memory import Array, ceil_div
from accel.backends.signature import Arguments
from accel.ops.clock import Time
from accel.ops.formula import Formula
from accel.ops.operation import Op
from accel.optim.rules import Moment, Rule

SCHEDULES = {
    "constant": Formula("1"),
    # Smith's one cycle: from 1/25 up to the peak in 30% of the steps, and down to nearly 0.
    "one-cycle": Formula(
        "0.52 - 0.48 * cos(10.471976 * p) if p < 0.3 "
        "else 0.5001 + 0.4999 * cos(4.4879895 * (p - 0.3))"
    ),
}
"""The share of the learning rate, as progress p goes from 0 to 1."""

CACHED_ELEMENTS = 1 << 16
"""numpy makes many passes, so it takes this many weights at a time."""


@dataclass(frozen=True)
class Update(Op):
    """Apply `rule` to weights [members, n], of which the first `decayed` take weight decay.

    settings: [members, 2], the learning rate and the decay.
    errors: [members, 2], the loss now and at the step before; only iRprop+ reads them.
    """

    rule: Rule
    schedule: Formula
    clock: Array
    settings: Array
    errors: Array
    weights: Array
    gradients: Array
    state: tuple[Array, ...]
    decayed: int
    rate_factor: float = 1.0

    def run(self) -> None:
        time = self.clock.data[0]
        step, weights = int(time[Time.STEP]), self.weights.data
        share = self.schedule(p=(step - 1) / max(int(time[Time.TOTAL_STEPS]) - 1, 1))
        rate = self.settings.data[:, :1] * float(share * self.rate_factor)
        decay, errors = self.settings.data[:, 1:], self.errors.data
        worse, decaying, size = errors[:, :1] > errors[:, 1:], decay.any(), self.weights.size

        def update(members: slice) -> None:
            first, end, _ = members.indices(len(weights))
            height = max(1, CACHED_ELEMENTS // size)
            for top, start in product(range(first, end, height), range(0, size, CACHED_ELEMENTS)):
                some = slice(top, min(top + height, end))
                run = np.s_[some, start : start + CACHED_ELEMENTS]
                w, g = weights[run], self.gradients.data[run]
                if decaying and start < self.decayed:
                    g[:, : self.decayed - start] += decay[some] * w[:, : self.decayed - start]
                state = [array.data[run] for array in self.state]
                self.rule.apply(Moment(step, rate[some], worse[some]), w, g, state)
                if step % 32 == 0:
                    # State that fades towards zero turns denormal, which many CPUs are slow at.
                    for array in state:
                        array *= np.abs(array) > 1e-25

        by_members(update, len(weights), size * len(self.state) * 4 * PASS_WORK)

    def launches(self, shape: KernelShape) -> list[Launch]:
        size = self.weights.size
        span, runs = shape.span(ceil_div(size, shape.lanes))
        arguments: Arguments = {
            "span": span,
            "size": size,
            "decayed": self.decayed,
            "rate_factor": float(self.rate_factor),
            "clock": self.clock,
            "settings": self.settings,
            "errors": self.errors,
            "weights": self.weights,
            "gradients": self.gradients,
            **self.rule.arguments(),
        }
        for name, array in zip(self.rule.state, self.state, strict=True):
            arguments[f"{name}_array"] = array
        items = self.weights.members * runs
        return [
            shape.over_items("update", items, arguments, rule=self.rule, schedule=self.schedule)
        ]
