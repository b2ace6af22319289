"""Summing the gradient over all the rows, a batch at a time, and the Gauss-Newton matrix too."""

import numpy as np

from accel.backends.memory import Array, Tensor
from accel.errors import AccelError, setting
from accel.graph.net import Net
from accel.graph.plan import Plan
from accel.layers import Dense
from accel.ops.costs import Loss, head_losses
from accel.ops.gauss_newton import CurvatureRoot, DenseJacobian
from accel.ops.operation import Op
from accel.ops.reduce import Copy, Total, clear
from accel.ops.weight_gradient import WeightGradient
from accel.optim.optimizer import Optimizer
from accel.optim.restarts import RestartArrays, Status

MAX_WEIGHTS, MAX_OUTPUTS = 2000, 64
"""For the Gauss-Newton matrix, whose work for a row is outputs x weights squared."""


def trained_size(net: Net) -> int:
    """The parameters that learn, which come first."""
    return sum(slot.parameter.size for slot in net.slots.values() if slot.rate)


def gauss_newton_obstacle(net: Net) -> str | None:
    """Why a net can have no Gauss-Newton matrix here, if it cannot."""
    if net.sequence:
        return "takes no net for sequences"
    for node in net.nodes.values():
        learns = any(slot.node == node.name and slot.rate for slot in net.slots.values())
        if node.layer.shares_with or (learns and type(node.layer) is not Dense):
            return f"trains only dense layers with weights of their own, not {node.name!r}"
    if (size := trained_size(net)) > MAX_WEIGHTS:
        return f"is limited to {MAX_WEIGHTS:,} weights, and this net has {size:,}"
    if net.outputs > MAX_OUTPUTS:
        return f"is limited to {MAX_OUTPUTS} outputs, and this net has {net.outputs:,}"
    return None


def check_net(net: Net, optimizer: Optimizer) -> None:
    """Refuse a net that the optimiser cannot train."""
    if optimizer.needs_curvature and (obstacle := gauss_newton_obstacle(net)):
        raise AccelError(f"Levenberg-Marquardt {obstacle}; use {setting('optimizer', 'lbfgs')}")


def _gauss_newton(
    plan: Plan, loss: Loss, row_weights: Tensor, targets: Tensor, total: Array
) -> list[Op]:
    """After a forward pass, add the batch's JᵀJ to `total`: one backward pass for each output."""
    net = plan.net
    jacobian = plan.memory.tensor(plan.members, 1, total.shape[0], plan.rows)
    each_output = plan.backward(parameters=False)
    for node in net.nodes.values():
        weights, bias = (net.slots.get(f"{node.name}.{name}") for name in ("weights", "bias"))
        if weights and weights.rate:
            layer_input, delta = plan.values[node.inputs[0]], plan.deltas[node.name]
            first_bias = bias.start if bias else None
            each_output.append(
                DenseJacobian(layer_input, delta, jacobian, weights.start, first_bias)
            )
    each_output.append(WeightGradient(jacobian, jacobian, total, accumulate=True, symmetric=True))
    tensors = plan.sums[net.output], targets, row_weights, plan.deltas[net.output]
    operations, start = list[Op](), 0
    for head, head_loss in zip(net.heads, head_losses(net.heads, loss), strict=True):
        for _ in range(head.groups):
            group = range(start, start := start + head.size // head.groups)
            for output in group:
                operations.append(
                    CurvatureRoot(head.activation, head_loss, output, group, *tensors)
                )
                operations += each_output
    return operations


class FullBatch:
    """What a full-batch optimiser works on, and the operations that fill it from a plan."""

    def __init__(self, plan: Plan, optimizer: Optimizer) -> None:
        check_net(plan.net, optimizer)
        self._plan, memory, members, size = plan, plan.memory, plan.members, trained_size(plan.net)
        decayed = np.zeros(plan.net.size, bool)
        for slot in plan.net.slots.values():
            decayed[slot.span] = slot.parameter.decayed
        self.arrays = RestartArrays(
            status=memory.array(members, len(Status)),
            cost=memory.array(members, 1),
            gradient=memory.array(members, size),
            weights=plan.weights,
            best=memory.array(members, plan.net.size),
            decayed=decayed[:size],
            curvature=memory.array(members, size, size) if optimizer.needs_curvature else None,
        )

    def batch_operations(self, loss: Loss, row_weights: Tensor, targets: Tensor) -> list[Op]:
        """From a loaded batch to the sums."""
        plan, arrays = self._plan, self.arrays
        operations = plan.forward(scored=True)
        operations += plan.score(loss, targets, row_weights, averaged=False) + plan.backward()
        trained = plan.gradients.part(0, arrays.gradient.size)
        operations.append(Copy(trained, arrays.gradient, keep=1.0))
        if arrays.curvature:
            operations += _gauss_newton(plan, loss, row_weights, targets, arrays.curvature)
        return operations

    def epoch_operations(self, step: list[Op]) -> list[Op]:
        """The optimiser's `step` on the sums, which are then cleared."""
        totals, arrays = self._plan.totals, self.arrays
        sums = filter(None, (totals, arrays.gradient, arrays.curvature))
        return [Total(totals, arrays.cost), *step, *map(clear, sums)]
