"""Rows that are stored as their nonzeros."""

from typing import Any

import numpy as np


class SparseInputs:
    """`Rows.x` as a CSR matrix. Indexing it gives dense rows, and `take` keeps them sparse."""

    dtype = np.dtype(np.float32)
    ndim = 2

    def __init__(self, matrix: Any) -> None:
        from scipy import sparse

        self.matrix = sparse.csr_matrix(matrix, dtype=np.float32)
        if not self.matrix.has_canonical_format:
            self.matrix = self.matrix.copy()  # the caller's own is never written to
            self.matrix.sum_duplicates()
        self.shape = self.matrix.shape

    @classmethod
    def stacked(cls, parts: Any) -> "SparseInputs":
        """From dense runs of rows, of which only one is in memory at a time."""
        from scipy import sparse

        return cls(sparse.vstack([sparse.csr_matrix(part) for part in parts], "csr"))

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, index: Any) -> np.ndarray:
        return self.matrix[index].toarray()

    def take(self, index: Any) -> "SparseInputs":
        return SparseInputs(self.matrix[index])
