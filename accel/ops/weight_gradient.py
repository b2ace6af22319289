"""The gradient of a dense layer's weights and bias."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from accel.backends.cores import PASS_WORK, by_members, cuts, side_by_side
from accel.backends.launch import KernelShape, Launch
from accel.backends.memory import Array, Tensor, ceil_div, even_tile
from accel.backends.signature import Arguments, numbered
from accel.ops.elementwise import EVERY
from accel.ops.matmul import TILE_THREADS, gpu_tile
from accel.ops.operation import Op
from accel.ops.panels import Panels, sparse_panels
from accel.ops.reduce import MAX_JOBS, PartialSums, adding_launches, partial_sums


@dataclass(frozen=True)
class WeightGradient(Op):
    """gradient[i, o] = the sum over rows and steps of input[i] * delta[o]; bias[o], of delta[o].

    If `symmetric`, the two tensors are one, and only the entries with i <= o need be right.
    `density` is as for `MatMul`.
    """

    input: Tensor
    delta: Tensor
    gradient: Array
    bias: Array | None = None
    accumulate: bool = False
    symmetric: bool = False
    density: float = 1.0

    def run(self) -> None:
        work = self.delta.size * (self.input.features + 4 * PASS_WORK)
        by_members(self._run, self.gradient.members, work)

    def _run(self, members: slice) -> None:
        x, delta, gradient = (a.of(members) for a in (self.input, self.delta, self.gradient))
        if self.input.steps > 1:
            # One long product beats a product for each step.
            x, delta = (a.swapaxes(1, 2).reshape(len(a), 1, a.shape[2], -1) for a in (x, delta))
        x, delta = x[:, 0], delta[:, 0]

        def multiply(inputs: slice) -> None:
            if self.accumulate:
                gradient[:, inputs] += x[:, inputs] @ delta.mT
            else:
                np.matmul(x[:, inputs], delta.mT, out=gradient[:, inputs])

        alone = self.gradient.members == 1
        side_by_side(multiply, cuts(x.shape[1], x.size * delta.shape[1]) if alone else [EVERY])
        if self.bias is not None:
            bias, sums = self.bias.of(members), delta @ np.ones(delta.shape[2], delta.dtype)
            bias[...] = bias + sums if self.accumulate else sums

    @property
    def work(self) -> int:
        """The multiply-adds."""
        return self.gradient.members * self.delta.steps * self.delta.rows * self.gradient.size

    def split(self, splits: int) -> tuple[Arguments, list[PartialSums]]:
        """The arguments for `splits` partial sums, and those sums.

        Only one member's size may decide the splits, so that a member's sums are its own.
        """
        delta = self.delta
        (gradient, bias), adding = partial_sums(splits, [self.gradient, self.bias], self.accumulate)
        arguments: Arguments = {
            "splits": splits,
            "blocks": delta.blocks,
            "step_blocks": delta.step_blocks,
            "rows": delta.rows,
            "accumulate": self.accumulate and not adding,
            "input": self.input,
            "delta": delta,
            "gradient": gradient,
            "bias": bias,
        }
        return arguments, adding

    def _cpu_launches(self, shape: KernelShape) -> list[Launch]:
        delta, inputs = self.delta, self.input.features
        panels = Panels.of(shape, delta.features, 4 if shape.registers == 32 else 2)
        tile = even_tile(inputs, min(12, shape.registers * 3 // 4 // panels.vectors))
        # Each run turns its panel anew, which takes as long as two tiles of inputs.
        runs = max(1, min(ceil_div(shape.busy_teams, panels.count), inputs // (12 * tile)))
        splits = max(1, min(shape.busy_teams // (panels.count * runs), delta.blocks // 16))
        # Skipping zeros keeps the splits, and with them the sums.
        most_runs, rows = max(1, inputs // 128), delta.steps * delta.rows
        wide = sparse_panels(shape, delta.features, self.gradient.members * splits * most_runs)
        sparse = 0.8 * wide.sparse_cycles(rows, self.density) < wide.dense_cycles(rows)
        if sparse:
            panels, tile, runs = wide, 1, min(ceil_div(2 * shape.units, wide.count), most_runs)
        arguments, adding = self.split(splits)
        launch = shape.over_items(
            "dense_gradient",
            self.gradient.members * splits * runs * panels.count,
            arguments | {"runs": runs},
            **panels.constants(),
            INPUTS=inputs,
            OUTPUTS=delta.features,
            BIASED=self.bias is not None,
            INPUT_TILE=tile,
            SYMMETRIC=self.symmetric,
            SPARSE=sparse,
        )
        return [launch, *adding_launches(shape, adding)]

    def launches(self, shape: KernelShape) -> list[Launch]:
        if not shape.gpu:
            return self._cpu_launches(shape)
        launches, sums = gpu_gradient_launches(shape, [self])
        return launches + adding_launches(shape, sums)


def _gradient_tile(shape: KernelShape, operation: WeightGradient) -> tuple[int, int]:
    inputs = operation.input.features + (operation.bias is not None)
    return gpu_tile(shape, inputs, operation.delta.features, smallest=32)


def _gradient_launch(
    shape: KernelShape, operations: Sequence[WeightGradient]
) -> tuple[Launch, list[PartialSums]]:
    arguments: Arguments = {}
    groups, sums = 0, []
    for job, operation in enumerate(operations):
        tile, tiles = _gradient_tile(shape, operation)
        splits = max(1, min(2 * shape.units // tiles, operation.delta.blocks // 8))
        job_arguments, adding = operation.split(splits)
        job_arguments |= {
            "first": groups,
            "inputs": operation.input.features,
            "outputs": operation.delta.features,
            "biased": operation.bias is not None,
        }
        arguments |= numbered(job_arguments, job)
        groups += operation.gradient.members * splits * tiles
        sums += adding
    constants = {"TILE": tile, "RESIDENT_GROUPS": 2, "jobs": len(operations)}
    work = sum(operation.work for operation in operations)
    return Launch("dense_gradient", shape, groups, TILE_THREADS, arguments, constants, work), sums


def gpu_gradient_launches(
    shape: KernelShape, operations: Sequence[WeightGradient]
) -> tuple[list[Launch], list[PartialSums]]:
    """Launches that each serve several independent operations, and the sums that they leave."""
    launches, sums = [], []
    for tile in (32, 64):
        alike = [
            operation for operation in operations if _gradient_tile(shape, operation)[0] == tile
        ]
        for start in range(0, len(alike), MAX_JOBS):
            launch, adding = _gradient_launch(shape, alike[start : start + MAX_JOBS])
            launches.append(launch)
            sums += adding
    return launches, sums
