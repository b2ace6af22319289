"""A site: one node's arrays in one plan, as its layer sees them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from accel.backends.memory import Array, Tensor
from accel.layers.layer import Shape
from accel.ops.sample import RngKey
from accel.randomness import purpose

if TYPE_CHECKING:
    from accel.graph.net import Node
    from accel.graph.plan import Plan


@dataclass(frozen=True)
class LayerContext:
    """Within a cycle `step` is set, and the tensors are those of that one step."""

    plan: "Plan"
    node: "Node"
    step: int | None = None

    def _now(self, tensor: Tensor) -> Tensor:
        return tensor if self.step is None else tensor.at(self.step)

    def at(self, step: int | None) -> "LayerContext":
        """The same node at another step, or with None at all of them."""
        return replace(self, step=step)

    @property
    def training(self) -> bool:
        return self.plan.training

    @property
    def rng(self) -> RngKey:
        """This node's own random numbers."""
        name = self.node.name if self.step is None else f"{self.node.name}@{self.step}"
        return RngKey(self.plan.clock, self.plan.keys, purpose(name))

    @property
    def input_shapes(self) -> list[Shape]:
        return self.plan.net.input_shapes(self.node)

    @property
    def output_shape(self) -> Shape:
        return self.plan.net.shapes[self.node.name]

    @property
    def inputs(self) -> list[Tensor]:
        return [self._now(self.plan.values[name]) for name in self.node.inputs]

    @property
    def input(self) -> Tensor:
        return self.inputs[0]

    @property
    def input_density(self) -> float:
        """About what share of the input is not zero. Only the data's own is known."""
        is_data = self.plan.values[self.node.inputs[0]] == self.plan.input
        return self.plan.input_density if is_data else 1.0

    @property
    def output(self) -> Tensor:
        """Where the layer's sums go."""
        return self._now(self.plan.sums[self.node.name])

    @property
    def values(self) -> Tensor:
        """The sums after the activation; usually the same tensor."""
        return self._now(self.plan.values[self.node.name])

    @property
    def delta(self) -> Tensor:
        """The gradient at the layer's sums."""
        return self._now(self.plan.deltas[self.node.name])

    def wants_gradient(self, index: int = 0) -> bool:
        """Whether anything before this input learns."""
        return self.node.inputs[index] in self.plan.deltas

    def input_gradient(self, index: int = 0) -> tuple[Tensor, bool]:
        """Where an input's gradient goes, and whether to add to what is there."""
        tensor = self.plan.deltas[self.node.inputs[index]]
        return self._now(tensor), self.plan.claim(tensor)

    def _slot(self, block: Array, name: str) -> Array:
        slots = self.plan.net.slots
        slot = slots.get(f"{self.node.name}.{name}")
        slot = slot or slots[f"{self.node.layer.shares_with}.{name}"]
        return block.part(slot.start, *slot.parameter.shape)

    def parameter(self, name: str) -> Array:
        """[members, *shape]: the layer's own, or else the one that it shares."""
        return self._slot(self.plan.weights, name)

    def gradient(self, name: str) -> tuple[Array, bool]:
        """Where a parameter's gradient goes, and whether to add to what is there."""
        array = self._slot(self.plan.gradients, name)
        return array, self.plan.claim(array)

    def scratch(self, name: str, features: int, steps: int | None = None) -> Tensor:
        """A tensor that is the same in every pass. Without `steps` it follows the output's."""
        plan, key = self.plan, (self.node.name, name)
        if key not in plan.scratch:
            count = steps or plan.sums[self.node.name].steps
            plan.scratch[key] = plan.memory.tensor(plan.members, count, features, plan.rows)
        tensor = plan.scratch[key]
        assert isinstance(tensor, Tensor)
        return tensor if steps else self._now(tensor)

    def scratch_array(self, name: str, *shape: int) -> Array:
        """An array [members, *shape] that is the same in every pass."""
        plan, key = self.plan, (self.node.name, name)
        if key not in plan.scratch:
            plan.scratch[key] = plan.memory.array(plan.members, *shape)
        return plan.scratch[key]

    def carry(self, last: Tensor, first: Tensor) -> None:
        """Declare state: for a sequence to go on in a next pass, `last` is copied to `first`."""
        self.plan.carried[first] = last
