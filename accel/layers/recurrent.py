"""Recurrent layers with fused cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from accel.backends.memory import Array, Tensor
from accel.errors import AccelError
from accel.layers.layer import Layer, Parameter, Shape, weight_spread, whole
from accel.layers.site import Site
from accel.ops.cells import CLOCKWORK_CELL, GRU_CELL, LSTM_CELL, Cell
from accel.ops.dense import Outer, Product
from accel.ops.last_step import LastStep
from accel.ops.operation import Op
from accel.ops.recur import Recur, RecurBack, Triangle
from accel.ops.reduce import Copy
from accel.ops.small_recur import MAX_SIZE, SmallRecur, SmallRecurBack

MOST_MODULES = 20


@dataclass(frozen=True)
class Recurrent(Layer):
    """`size` cells. The output is each row's last state or, with `sequences`, every step's.

    input_weights are [inputs, gates * size], and state_weights [size, gates * size].
    """

    size: int
    sequences: bool = False

    cell: ClassVar[Cell]
    needs_sequence = True

    def check(self) -> None:
        self.settle(size=whole("size", self.size))

    @property
    def keeps_steps(self) -> bool:
        return self.sequences

    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        return (self.size,)

    def parameters(self, inputs: Sequence[Shape]) -> list[Parameter]:
        count, sums = math.prod(inputs[0]), self.cell.gates * self.size
        spread = weight_spread(count, self.size, "tanh")
        return [
            Parameter("input_weights", (count, sums), spread, decayed=True),
            Parameter("state_weights", (self.size, sums), self.size**-0.5, decayed=True),
            Parameter("bias", (sums,)),
            *[Parameter("state_bias", (sums,))] * self.cell.sums_differ,
        ]

    def _state_weights(self, site: Site) -> Array:
        return site.parameter("state_weights")

    def _over_time(self, site: Site, name: str, parts: int = 1, more: int = 0) -> Tensor:
        return site.scratch(name, parts * self.size, site.plan.steps + more)

    def _recur(self, site: Site) -> Recur:
        cell, states = self.cell, self._over_time(site, "states", more=1)
        return Recur(
            cell,
            self._over_time(site, "input_sums", cell.gates),
            self._state_weights(site),
            site.parameter("state_bias") if cell.sums_differ else None,
            site.scratch("state_sums", cell.gates * self.size, 1),
            states,
            self._over_time(site, "memories", more=1) if cell.has_memory else states,
            self._over_time(site, "saved", len(cell.saves)) if cell.saves else states,
            getattr(self, "modules", 1),
        )

    def _is_small(self, site: Site) -> bool:
        return max(self.size, site.input.features) <= MAX_SIZE

    def _forward_parts(self, site: Site) -> tuple[Product, Recur, Copy | LastStep]:
        recur = self._recur(site)
        weights, bias = site.parameter("input_weights"), site.parameter("bias")
        product = Product(
            input=site.input,
            weights=weights,
            bias=bias,
            output=recur.input_sums,
            density=site.input_density,
        )
        states = recur.states.during(1, site.plan.steps + 1)
        if self.sequences:
            return product, recur, Copy(states, site.output)
        return product, recur, LastStep(states, site.plan.lengths, site.output)

    def _small_recur(self, site: Site) -> SmallRecur:
        return SmallRecur(*self._forward_parts(site), site.plan.lengths, site.output)

    def forward(self, site: Site) -> list[Op]:
        recur = self._recur(site)
        for tensor in (recur.states, recur.memories):
            site.carry(tensor.at(site.plan.steps), tensor.at(0))
        return [self._small_recur(site)] if self._is_small(site) else [*self._forward_parts(site)]

    def _recur_back(self, site: Site) -> RecurBack:
        input_deltas = self._over_time(site, "input_deltas", self.cell.gates)
        differ = self.cell.sums_differ
        return RecurBack(
            self._recur(site),
            site.delta if self.sequences else self._over_time(site, "delta"),
            site.scratch("carried", 2 * self.size, 1),
            input_deltas,
            self._over_time(site, "state_deltas", self.cell.gates) if differ else input_deltas,
            site.plan.truncate,
        )

    def _outers(self, site: Site) -> tuple[Outer, Outer]:
        back = self._recur_back(site)
        before = back.forward.states.during(0, site.plan.steps)
        input_weights, state_weights, bias = (
            site.gradient(name)[0] for name in ("input_weights", "state_weights", "bias")
        )
        state_bias = site.gradient("state_bias")[0] if self.cell.sums_differ else None
        return (
            Outer(site.input, back.input_deltas, input_weights, bias, density=site.input_density),
            Outer(before, back.state_deltas, state_weights, state_bias),
        )

    def prepare_backward(self, site: Site) -> list[Op]:
        back, spread = self._recur_back(site), None
        if not self.sequences:
            spread = LastStep(back.delta, site.plan.lengths, site.delta, backward=True)
        if self._is_small(site):
            forward, outers = self._small_recur(site), self._outers(site)
            return [
                SmallRecurBack(forward, site.delta, spread, back, *outers, site.wants_gradient())
            ]
        return [spread, back] if spread else [back]

    def gradients(self, site: Site) -> list[Op]:
        return [] if self._is_small(site) else [*self._outers(site)]

    def backward(self, site: Site) -> list[Op]:
        gradient, adding = site.input_gradient()
        product = Product(
            input=self._recur_back(site).input_deltas,
            weights=site.parameter("input_weights"),
            transposed=True,
            output=gradient,
            accumulate=adding,
        )
        return [product]


@dataclass(frozen=True)
class LSTM(Recurrent):
    """Long short-term memory. Its gates are input, forget, candidate and output."""

    kind = "lstm"
    cell = LSTM_CELL


@dataclass(frozen=True)
class GRU(Recurrent):
    """Gated recurrent units. Its gates are reset, update and candidate."""

    kind = "gru"
    cell = GRU_CELL


@dataclass(frozen=True)
class Clockwork(Recurrent):
    """Tanh units in `modules`. Module i updates every 2**i steps, from itself and slower ones."""

    modules: int = 4

    kind = "cwrnn"
    cell = CLOCKWORK_CELL

    def check(self) -> None:
        super().check()
        self.settle(modules=whole("modules", self.modules))
        if self.modules > min(self.size, MOST_MODULES):
            raise AccelError(
                f"{self.size} units allow {min(self.size, MOST_MODULES)} modules at most"
            )

    def _state_weights(self, site: Site) -> Array:
        return site.scratch_array("wired", self.size, self.size)

    def forward(self, site: Site) -> list[Op]:
        wiring = Triangle(site.parameter("state_weights"), self._state_weights(site), self.modules)
        return [wiring, *super().forward(site)]

    def gradients(self, site: Site) -> list[Op]:
        operations = super().gradients(site)
        gradient = site.gradient("state_weights")[0]
        return [*operations, Triangle(gradient, gradient, self.modules)]
