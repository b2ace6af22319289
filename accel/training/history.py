"""What a run has seen so far: its losses, its failed members and its best weights."""

from dataclasses import dataclass, field

import numpy as np

from accel.errors import DivergedError


@dataclass
class History:
    """Losses are [epochs][members]. A training loss is the mean over its epoch's batches."""

    members: int
    train_losses: list[np.ndarray] = field(default_factory=list)
    validation_losses: list[np.ndarray] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    """The training time at the end of each epoch."""
    compile_seconds: float = 0.0
    best_weights: np.ndarray | None = None

    def __post_init__(self) -> None:
        self.failed = np.zeros(self.members, bool)
        self.first_losses = np.full(self.members, np.inf)
        self.best_losses = np.full(self.members, np.inf)
        self.best_epochs = np.zeros(self.members, np.int64)

    @property
    def epochs(self) -> int:
        return len(self.train_losses)

    @property
    def train_seconds(self) -> float:
        return self.seconds[-1] if self.seconds else 0.0

    def drop(self, diverged: np.ndarray) -> None:
        """Note members that diverged, and stop the run once all have."""
        self.failed |= diverged
        if self.failed.all():
            raise DivergedError(
                f"training diverged in epoch {self.epochs + 1}, and nothing was saved.\n"
                "Try a tenth of the learning rate (--lr), or limit the gradient (--clip 1)."
            )

    def note_validation(self, losses: np.ndarray, weights: np.ndarray) -> None:
        """Keep each member's weights if they are its best yet."""
        self.validation_losses.append(losses)
        better = losses < self.best_losses
        if self.best_weights is None:
            self.best_weights = weights.copy()
        self.best_weights[better], self.best_losses[better] = weights[better], losses[better]
        self.best_epochs[better] = self.epochs

    def table(self) -> dict[str, list[float]]:
        """Columns with a row for each epoch. A loss is the mean over the members that lasted."""
        columns: dict[str, list[float]] = {"epoch": list(range(1, self.epochs + 1))}
        losses = {"train_loss": self.train_losses, "validation_loss": self.validation_losses}
        for name, epochs in losses.items():
            if epochs:
                columns[name] = [float(epoch[~self.failed].mean()) for epoch in epochs]
        return columns | {"seconds": self.seconds}

    def arrays(self) -> dict[str, np.ndarray]:
        """For a checkpoint."""
        kept = {name: value for name, value in vars(self).items() if not np.isscalar(value)}
        return {f"history.{k}": np.asarray(v) for k, v in kept.items() if v is not None}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        """The inverse of `arrays`."""
        self.train_losses = list(arrays["history.train_losses"])
        self.validation_losses = list(arrays["history.validation_losses"])
        self.seconds = arrays["history.seconds"].tolist()
        self.best_weights = arrays.get("history.best_weights")
        for name in ("failed", "first_losses", "best_losses", "best_epochs"):
            getattr(self, name)[:] = arrays[f"history.{name}"]
