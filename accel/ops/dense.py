"""The products of a dense layer: forwards, backwards, and for the weights' gradient."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from accel.backends.cores import PASS_WORK, by_members, cuts, side_by_side
from accel.backends.launch import Argument, KernelShape, Launch
from accel.backends.memory import Array, Tensor, ceil_div, even_tile
from accel.ops.elementwise import EVERY
from accel.ops.epilogue import Finishing
from accel.ops.operation import Op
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
    """

    input: Tensor
    weights: Array
    bias: Array | None = None
    transposed: bool = False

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

    def launches(self, shape: KernelShape) -> list[Launch]:
        output, inputs, outputs = self.output, self.input.features, self.output.features
        bias = self.bias or self.weights
        arguments: list[Argument] = [
            output.blocks,
            self.input,
            self.weights,
            bias,
            self.slope_values,
            output,
        ]
        constants = self.epilogue() | {
            "INPUTS": inputs,
            "OUTPUTS": outputs,
            "INPUT_STRIDE": 1 if self.transposed else outputs,
            "OUTPUT_STRIDE": inputs if self.transposed else 1,
            "BIASED": self.bias is not None,
        }
        if shape.gpu:
            constants["TILE"], tiles = _gpu_tile(shape, outputs, output.blocks * shape.lanes)
            groups = output.members * tiles
            return [Launch("dense", shape, groups, TILE_THREADS, arguments, constants)]
        tile = even_tile(outputs, 12 if shape.registers == 32 else 6)
        tiles = output.members * ceil_div(outputs, tile)
        # A run of blocks stays in the second-level cache while the tiles of outputs pass over it.
        run = 128 // shape.lanes if tiles >= shape.busy_teams else 2
        can_thin = not self.transposed and shape.lanes == 16 and outputs >= 16 and inputs >= 64
        thin = can_thin and output.steps == 1 and 0 < output.rows % shape.lanes <= THIN_ROWS
        # A narrow tile uses less of each cache line that it fetches, so packing pays sooner.
        wide = outputs >= (1024 if shape.registers == 32 else 200)
        constants |= {
            "OUTPUT_TILE": tile,
            "block_tiles": [4, 2, 1] if tile * 4 <= shape.registers - 8 else [2, 1],
            "PACKED": not self.transposed and wide and inputs <= 4096,
            "THIN_ROWS": THIN_ROWS * can_thin,
        }
        items = tiles * ceil_div(output.blocks, run)
        return [shape.over_items("dense", items, [thin, run, *arguments], **constants)]


@dataclass(frozen=True)
class Outer(Op):
    """gradient[i, o] = the sum over rows and steps of input[i] * delta[o]; bias[o], of delta[o].

    If `symmetric`, the two tensors are one, and only the entries with i <= o need be right.
    """

    input: Tensor
    delta: Tensor
    gradient: Array
    bias: Array | None = None
    accumulate: bool = False
    symmetric: bool = False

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

    def launches(self, shape: KernelShape) -> list[Launch]:
        delta, inputs, outputs = self.delta, self.input.features, self.delta.features
        members, biased = self.gradient.members, self.bias is not None
        constants: dict[str, object] = {"INPUTS": inputs, "OUTPUTS": outputs, "BIASED": biased}
        # Only one member's size decides the splits, so that a member's sums are its own.
        if shape.gpu:
            tile, tiles = _gpu_tile(shape, inputs + biased, outputs)
            splits = max(1, min(2 * shape.units // tiles, delta.blocks // 8))
        else:
            panel = even_tile(ceil_div(outputs, shape.lanes), 4 if shape.registers == 32 else 2)
            tile = even_tile(inputs, min(12, shape.registers * 3 // 4 // panel))
            panels = ceil_div(outputs, panel * shape.lanes)
            # Each run turns its panel anew, which takes as long as two tiles of inputs.
            runs = max(1, min(ceil_div(shape.busy_teams, panels), inputs // (12 * tile)))
            splits = max(1, min(shape.busy_teams // (panels * runs), delta.blocks // 16))
        (gradient, bias), adding = partial_sums(
            shape, splits, [self.gradient, self.bias], self.accumulate
        )
        sizes = [
            splits,
            delta.blocks,
            delta.step_blocks,
            delta.rows,
            self.accumulate and not adding,
        ]
        arguments: list[Argument] = [*sizes, self.input, delta, gradient, bias]
        if shape.gpu:
            groups = members * splits * tiles
            constants["TILE"] = tile
            return [
                Launch("dense_gradient", shape, groups, TILE_THREADS, arguments, constants),
                *adding,
            ]
        widths = {min(outputs, panel * shape.lanes), outputs - (panels - 1) * panel * shape.lanes}
        constants |= {
            "PANEL": panel,
            "INPUT_TILE": tile,
            "SYMMETRIC": self.symmetric,
            "panel_widths": sorted(widths),
        }
        items = members * splits * runs * panels
        return [shape.over_items("dense_gradient", items, [runs, *arguments], **constants), *adding]
