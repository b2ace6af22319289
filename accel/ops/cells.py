"""The arithmetic of each recurrent cell, for one unit at one step.

Forwards, a cell sees each gate's sum of the inputs (a0, a1, ...) and of the state (b0, b1, ...),
its state `h` and memory `c`, and its `period`. It sets `next_h`, `next_c` and what it `saves`.

Backwards it sees those, and the gradients `dh` and `dc` at next_h and next_c. It sets the
gradients da0, ... at the sums, db0, ... where they differ, and `back_h` and `back_c`, which go
straight to h and c.
"""

from dataclasses import dataclass

from accel.ops.formula import Formula

Steps = tuple[tuple[str, Formula], ...]


def _steps(**formulas: str) -> Steps:
    return tuple((name, Formula(text)) for name, text in formulas.items())


@dataclass(frozen=True)
class Cell:
    """A kind of cell. Its steps are evaluated in order."""

    gates: int
    saves: tuple[str, ...]
    forward: Steps
    backward: Steps
    has_memory: bool = True

    @property
    def sums_differ(self) -> bool:
        """Whether the state's sums have gradients of their own."""
        return "db0" in dict(self.backward)


# Hochreiter and Schmidhuber (1997), with a forget gate. Gates are in PyTorch's order.
LSTM_CELL = Cell(
    4,
    ("i", "f", "g", "o"),
    _steps(
        i="sigmoid(a0 + b0)",
        f="sigmoid(a1 + b1)",
        g="tanh(a2 + b2)",
        o="sigmoid(a3 + b3)",
        next_c="f * c + i * g",
        next_h="o * tanh(next_c)",
    ),
    _steps(
        shown="tanh(next_c)",
        e="dc + dh * o * (1 - shown * shown)",
        da0="e * g * i * (1 - i)",
        da1="e * c * f * (1 - f)",
        da2="e * i * (1 - g * g)",
        da3="dh * shown * o * (1 - o)",
        back_h="0",
        back_c="e * f",
    ),
)

# Cho and others (2014), with the reset gate after the product, as in PyTorch and cuDNN.
GRU_CELL = Cell(
    3,
    ("r", "z", "n", "b2"),
    _steps(
        r="sigmoid(a0 + b0)",
        z="sigmoid(a1 + b1)",
        n="tanh(a2 + r * b2)",
        next_h="n + z * (h - n)",
    ),
    _steps(
        da2="dh * (1 - z) * (1 - n * n)",
        da1="dh * (h - n) * z * (1 - z)",
        da0="da2 * b2 * r * (1 - r)",
        db0="da0",
        db1="da1",
        db2="da2 * r",
        back_h="dh * z",
    ),
    has_memory=False,
)

# Koutnik and others (2014). The memory counts down to the unit's next update.
CLOCKWORK_CELL = Cell(
    1,
    (),
    _steps(next_h="tanh(a0 + b0) if c < 0.5 else h", next_c="period - 1 if c < 0.5 else c - 1"),
    _steps(
        da0="dh * (1 - next_h * next_h) if c < 0.5 else 0",
        back_h="0 if c < 0.5 else dh",
        back_c="0",
    ),
)
