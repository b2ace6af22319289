"""The products of a dense layer: forwards, backwards, and for the weights' gradient."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from accel.backends.cores import PASS_WORK, by_members, cuts, side_by_side
from accel.backends.launch import Argument, KernelShape, Launch
from accel.backends.memory import Array, Tensor, ceil_div, even_tile
from accel.ops.elementwise import EVERY
from accel.ops.epilogue import Finishing
from accel.ops.operation import Op
from accel.ops.panels import SPARSE_RUN_ROWS, Panels, sparse_panels
from accel.ops.reduce import partial_sums

TILE_THREADS = 256
THIN_ROWS = 4


def _gpu_tile(shape: KernelShape, left: int, right: int) -> tuple[int, int]:
    """The side of a work-group's tile, and how many cover one member's left x right.

    The tile sets the order of summation, so it must not depend on the number of members.
    """
    large = ceil_div(left, 64) * ceil_div(right, 64)
    if large >= 2 * shape.units and min(left, right) > 32:
        return 64, large
    return 32, ceil_div(left, 32) * ceil_div(right, 32)


@dataclass(frozen=True, kw_only=True)
class Product(Finishing):
    """output = weights' x input + bias.

    `weights` is [members, inputs, outputs] or, if `transposed`, [members, outputs, inputs].
    `density` is about what share of the input is not zero, and changes only the speed.
    """

    input: Tensor
    weights: Array
    bias: Array | None = None
    transposed: bool = False
    density: float = 1.0

    def run(self) -> None:
        output = self.output
        work = output.size * (self.input.features + 8 * PASS_WORK)
        if output.members > 1:
            by_members(self._run, output.members, work)
            return
        side_by_side(partial(self._multiply, EVERY), cuts(output.features, work))
        self.finish()

    def _run(self, members: slice) -> None:
        self._multiply(members, EVERY)
        self.finish(members)

    def _multiply(self, members: slice, outputs: slice) -> None:
        weights, out = self.weights.of(members)[:, None], self.output.of(members)[:, :, outputs]
        left = (weights if self.transposed else weights.mT)[:, :, outputs]
        if self.accumulate:
            out += left @ self.input.of(members)
        else:
            np.matmul(left, self.input.of(members), out=out)
        if self.bias is not None:
            out += self.bias.of(members)[:, None, outputs, None]

    def _arguments(self) -> list[Argument]:
        arrays = [self.input, self.weights, self.bias or self.weights, self.slope_values]
        return [self.output.blocks, *arrays, self.output]

    def _constants(self) -> dict[str, Any]:
        inputs, outputs = self.input.features, self.output.features
        return self.epilogue() | {
            "INPUTS": inputs,
            "OUTPUTS": outputs,
            "INPUT_STRIDE": 1 if self.transposed else outputs,
            "OUTPUT_STRIDE": inputs if self.transposed else 1,
            "BIASED": self.bias is not None,
        }

    def _gpu_launch(self, shape: KernelShape) -> Launch:
        output = self.output
        tile, tiles = _gpu_tile(shape, output.features, output.blocks * shape.lanes)
        constants = self._constants() | {"TILE": tile}
        groups = output.members * tiles
        return Launch("dense", shape, groups, TILE_THREADS, self._arguments(), constants)

    def _sparse_launch(self, shape: KernelShape) -> Launch | None:
        """For mostly zero inputs or very few rows, if that is faster. The sums are the same."""
        output, padded_rows = self.output, self.output.blocks * shape.lanes
        runs = output.members * ceil_div(padded_rows, SPARSE_RUN_ROWS)
        panels = sparse_panels(shape, output.features, runs)
        items = runs * panels.count
        turning = 14 * panels.dense_cycles(padded_rows) / self.input.features
        cycles = panels.sparse_cycles(output.steps * output.rows, self.density) + turning
        idle_factor = max(1, min(shape.units, ceil_div(output.features, 12)) / items)
        if self.transposed or cycles * idle_factor >= panels.dense_cycles(padded_rows):
            return None
        constants = self._constants() | panels.constants()
        return shape.over_items("sparse_dense", items, self._arguments(), **constants)

    def _thin_launch(self, shape: KernelShape) -> Launch | None:
        """For transposed weights and very few rows."""
        output, most_rows = self.output, shape.lanes // 4
        if not (self.transposed and output.rows <= most_rows and 64 <= self.input.features <= 8192):
            return None
        items = output.members * output.blocks * ceil_div(output.features, shape.lanes)
        arguments = [output.rows, *self._arguments()]
        return shape.over_items(
            "thin_dense", items, arguments, **self._constants(), THIN_ROWS=most_rows
        )

    def _tile_launch(self, shape: KernelShape) -> Launch:
        output, inputs, outputs = self.output, self.input.features, self.output.features
        tile = even_tile(outputs, 12 if shape.registers == 32 else 6)
        tiles = output.members * ceil_div(outputs, tile)
        # A run of blocks stays in the second-level cache while the tiles of outputs pass over it.
        run = 128 // shape.lanes if tiles >= shape.busy_teams else 2
        can_thin = not self.transposed and shape.lanes == 16 and outputs >= 16 and inputs >= 64
        thin = can_thin and output.steps == 1 and 0 < output.rows % shape.lanes <= THIN_ROWS
        # A narrow tile uses less of each cache line that it fetches, so packing pays sooner.
        wide = outputs >= (1024 if shape.registers == 32 else 200)
        constants = self._constants() | {
            "OUTPUT_TILE": tile,
            "block_tiles": [4, 2, 1] if tile * 4 <= shape.registers - 8 else [2, 1],
            "PACKED": not self.transposed and wide and inputs <= 4096,
            "THIN_ROWS": THIN_ROWS * can_thin,
        }
        items = tiles * ceil_div(output.blocks, run)
        return shape.over_items("dense", items, [thin, run, *self._arguments()], **constants)

    def launches(self, shape: KernelShape) -> list[Launch]:
        if shape.gpu:
            return [self._gpu_launch(shape)]
        return [self._sparse_launch(shape) or self._thin_launch(shape) or self._tile_launch(shape)]


@dataclass(frozen=True)
class Outer(Op):
    """gradient[i, o] = the sum over rows and steps of input[i] * delta[o]; bias[o], of delta[o].

    If `symmetric`, the two tensors are one, and only the entries with i <= o need be right.
    `density` is as for `Product`.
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

    def _constants(self) -> dict[str, Any]:
        inputs, outputs = self.input.features, self.delta.features
        return {"INPUTS": inputs, "OUTPUTS": outputs, "BIASED": self.bias is not None}

    def _split(self, shape: KernelShape, splits: int) -> tuple[list[Argument], list[Launch]]:
        """The arguments for `splits` partial sums, and the launches that add those up.

        Only one member's size may decide the splits, so that a member's sums are its own.
        """
        totals, delta = [self.gradient, self.bias], self.delta
        partials, adding = partial_sums(shape, splits, totals, self.accumulate)
        sizes = [splits, delta.blocks, delta.step_blocks, delta.rows]
        return [*sizes, self.accumulate and not adding, self.input, delta, *partials], adding

    def _gpu_launches(self, shape: KernelShape) -> list[Launch]:
        inputs = self.input.features + (self.bias is not None)
        tile, tiles = _gpu_tile(shape, inputs, self.delta.features)
        splits = max(1, min(2 * shape.units // tiles, self.delta.blocks // 8))
        arguments, adding = self._split(shape, splits)
        groups = self.gradient.members * splits * tiles
        constants = self._constants() | {"TILE": tile}
        return [
            Launch("dense_gradient", shape, groups, TILE_THREADS, arguments, constants),
            *adding,
        ]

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
        arguments, adding = self._split(shape, splits)
        launch = shape.over_items(
            "dense_gradient",
            self.gradient.members * splits * runs * panels.count,
            [runs, *arguments],
            **self._constants(),
            **panels.constants(),
            INPUT_TILE=tile,
            SYMMETRIC=self.symmetric,
            SPARSE=sparse,
        )
        return [launch, *adding]

    def launches(self, shape: KernelShape) -> list[Launch]:
        return self._gpu_launches(shape) if shape.gpu else self._cpu_launches(shape)
