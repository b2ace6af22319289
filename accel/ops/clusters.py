"""The two halves of a round of k-means, for one set of centres."""

from dataclasses import dataclass

import numpy as np

from accel.backends.launch import KernelShape, Launch
from accel.backends.memory import Array, Tensor, ceil_div
from accel.backends.signature import Arguments
from accel.ops.operation import Op


@dataclass(frozen=True)
class Nearest(Op):
    """labels = the number of each row's nearest centre; of equally near ones, the first."""

    distances: Tensor
    labels: Tensor

    def run(self) -> None:
        self.labels.data[:, :, 0] = self.distances.data.argmin(axis=2)

    def launches(self, shape: KernelShape) -> list[Launch]:
        arguments: Arguments = {
            "size": self.distances.features,
            "distances": self.distances,
            "labels": self.labels,
        }
        return [shape.over_items("nearest", self.labels.blocks, arguments)]


@dataclass(frozen=True)
class ClusterSums(Op):
    """Add each row, weighted, to sums[1, label, :-1], and its weight to sums[1, label, -1]."""

    input: Tensor
    labels: Tensor
    weights: Tensor
    sums: Array

    def run(self) -> None:
        labels, weights = self.labels.data[0, 0, 0].astype(np.intp), self.weights.data[0, 0, 0]
        order = np.argsort(labels, kind="stable")
        rows = np.vstack([self.input.data[0, 0] * weights, weights]).T[order]
        present, starts = np.unique(labels[order], return_index=True)
        self.sums.data[0, present] += np.add.reduceat(rows, starts)

    def launches(self, shape: KernelShape) -> list[Launch]:
        arguments: Arguments = {
            "rows": self.input.rows,
            "inputs": self.input.features,
            "input": self.input,
            "labels": self.labels,
            "weights": self.weights,
            "sums": self.sums,
        }
        items = self.sums.shape[0] if shape.gpu else ceil_div(self.sums.shape[1], shape.lanes)
        return [shape.over_items("cluster_sums", items, arguments)]
