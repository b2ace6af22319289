"""Random numbers made where they are used: dropout, noise and sampling."""

from dataclasses import dataclass

import numpy as np

from accel.backends.launch import KernelShape, Launch
from accel.backends.memory import Array, Tensor
from accel.backends.signature import Arguments
from accel.ops.clock import Time
from accel.ops.formula import Formula
from accel.ops.operation import Op
from accel.randomness import fold, gaussian, unit


@dataclass(frozen=True)
class RngKey:
    """A source of random numbers that changes with each member, step and purpose."""

    clock: Array
    keys: Array
    purpose: int

    def arguments(self) -> Arguments:
        """What a kernel needs to make the same numbers."""
        return {"clock": self.clock, "keys": self.keys, "purpose": self.purpose}

    def bits(self, count: int) -> np.ndarray:
        """[members, count], for numpy forms."""
        keys = fold(fold(self.keys.data[:, 0], self.purpose), self.clock.data[0, Time.STEP])
        return fold(keys[:, None], np.arange(count, dtype=np.uint32))


@dataclass(frozen=True)
class Sample(Op):
    """output = formula of the input x, the `amount` a, a uniform u in (0, 1) and a normal n.

    The same key gives the same numbers again within a step, so no mask needs keeping.
    """

    formula: Formula
    rng: RngKey
    input: Tensor
    output: Tensor
    amount: float = 0.0
    accumulate: bool = False

    def run(self) -> None:
        out = self.output.data
        bits = self.rng.bits(out[0].size).reshape(out.shape)
        draws = {
            name: draw(bits)
            for name, draw in (("u", unit), ("n", gaussian))
            if name in self.formula.variables
        }
        result = self.formula(x=self.input.data, a=float(np.float32(self.amount)), **draws)
        out[...] = out + result if self.accumulate else result

    def launches(self, shape: KernelShape) -> list[Launch]:
        output = self.output
        span, runs = shape.span(output.blocks * output.features)
        arguments: Arguments = {
            "span": span,
            "blocks": output.blocks,
            "step_blocks": output.step_blocks,
            "features": output.features,
            "rows": output.rows,
            "amount": float(self.amount),
            "input": self.input,
            "output": output,
            **self.rng.arguments(),
        }
        launch = shape.over_items(
            "sample",
            output.members * runs,
            arguments,
            NORMAL="n" in self.formula.variables,
            ACCUMULATE=self.accumulate,
            formula=self.formula.c(),
        )
        return [launch]
