"""scikit-learn's stopping rules and schedules, for each member of a population by itself."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from accel.data import Rows
from accel.errors import DivergedError
from accel.estimators.mlp_settings import MLPSettings
from accel.graph.loader import BatchLoader
from accel.models.inference import forward_plan
from accel.training.trainer import Trainer

MIN_RATE = 1e-6
RATE_CUT = 5


@dataclass
class FitState:
    """What lasts from one call of `fit` or `partial_fit` to the next. Arrays are [members].

    best: the highest validation score so far, or else minus the lowest loss.
    stalled: the epochs since that last rose by `tol`.
    dividing: what picks the held-out rows, so that a warm start never trains on them.
    optimizer: the trainer's state, which only `partial_fit` goes on from.
    """

    best: np.ndarray
    stalled: np.ndarray
    rates: np.ndarray
    dividing: np.random.RandomState
    validated: bool = False
    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    rows_seen: int = 0
    optimizer: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def fresh(cls, settings: MLPSettings, dividing: np.random.RandomState) -> "FitState":
        """Before the first epoch."""
        zeros = np.zeros(settings.members)
        return cls(zeros - np.inf, zeros, zeros + settings.learning_rate_init, dividing)

    def copy(self) -> "FitState":
        """One to go on with, so that a call that fails leaves this as it was."""
        changing = ("best", "stalled", "rates", "losses", "scores")
        return replace(self, **{name: getattr(self, name).copy() for name in changing})


def validation_scorer(
    trainer: Trainer, rows: Rows, score: Callable[[np.ndarray, Rows], float]
) -> Callable[[], np.ndarray]:
    """A function that gives each member's `score` on rows that stay on the device."""
    plan = forward_plan(trainer.model.net, trainer.weights, rows)
    loader = BatchLoader(plan, rows, scored=False)
    program = trainer.device.record(loader.operations + plan.forward())

    def scores() -> np.ndarray:
        outputs = np.empty((plan.members, plan.net.outputs, len(rows)))
        loader.seek(0)
        for step in range(loader.epoch_steps):
            loader.run(program, 1)
            taken = loader.batch_rows(step)
            outputs[..., taken] = plan.output.read()[:, 0, :, : taken.stop - taken.start]
        return np.array([score(o.T, rows) if np.isfinite(o).all() else np.nan for o in outputs])

    return scores


class Epochs:
    """Runs a trainer an epoch at a time. `kept` has each member's weights as it would end now.

    loss_share: what scikit-learn reports, as a share of the loss that it descends.
    """

    def __init__(
        self,
        settings: MLPSettings,
        course: FitState,
        trainer: Trainer,
        scorer: Callable[[], np.ndarray] | None,
        loss_share: float,
    ) -> None:
        self._settings, self._course, self._trainer = settings, course, trainer
        self._scorer, self._loss_share = scorer, loss_share
        self.kept, self.count = trainer.model.weights.copy(), 0
        self.running = np.ones(len(self.kept), bool)
        self._losses, self._scores = np.zeros((2, len(self.kept)))
        slots = trainer.model.net.slots.values()
        self._decayed = sum(slot.parameter.size for slot in slots if slot.parameter.decayed)
        self._decay = float(np.ravel(trainer.recipe.weight_decay)[0])
        self._penalties = self._penalty(self.kept)
        if course.validated != bool(scorer):
            course.best[:], course.stalled[:], course.validated = -np.inf, 0, bool(scorer)
        if course.optimizer:
            trainer.restore(course.optimizer | {"weights": self.kept, "costs": self._losses})
            self._write_rates()

    def _penalty(self, weights: np.ndarray) -> np.ndarray:
        decayed = weights[:, : self._decayed]
        return 0.5 * self._decay * np.einsum("ij,ij->i", decayed, decayed)

    def _pass_over_rows(self) -> np.ndarray:
        """Each member's mean loss. A count of steps from other rows may start within an epoch."""
        trainer, loader = self._trainer, self._trainer.loader
        skipped = trainer.step % loader.epoch_steps
        losses = trainer.run_epoch()
        if skipped:
            losses += trainer.run(skipped) * loader.batch_rows(skipped - 1).stop / loader.rows
        return losses

    @np.errstate(over="ignore", invalid="ignore")
    def run(self) -> None:
        """One epoch, and what follows from it."""
        course, running, steps = self._course, self.running, self._trainer.loader.epoch_steps
        losses = self._pass_over_rows() * self._loss_share
        weights = self._trainer.weights.read()
        # The penalty is taken to move evenly through the epoch, which spares a sum at every step.
        before, self._penalties = self._penalties, self._penalty(weights)
        losses += before + (self._penalties - before) * (steps - 1) / (2 * steps)
        if not np.isfinite(losses[running]).all():
            raise DivergedError(
                "training diverged to non-finite weights; scale X and y, "
                "or lower learning_rate_init"
            )
        self._losses[running] = losses[running]
        course.losses.append(float(self._losses.mean()))
        course.rows_seen += self._trainer.loader.rows
        self.count += 1
        merits = self._scorer() if self._scorer else -losses
        if self._scorer:
            self._scores[running] = merits[running]
            course.scores.append(float(self._scores.mean()))
        keeping = running & (merits > course.best) if self._scorer else running
        self.kept[keeping] = weights[keeping]
        self._judge(merits)

    def _judge(self, merits: np.ndarray) -> None:
        settings, course, running = self._settings, self._course, self.running
        gained = merits >= course.best + settings.tol
        course.stalled[running] = np.where(gained, 0, course.stalled + 1)[running]
        course.best[running] = np.fmax(course.best, merits)[running]
        stuck = running & (course.stalled > settings.n_iter_no_change)
        schedule = settings.learning_rate if settings.solver == "sgd" else "constant"
        if schedule == "invscaling":
            rate = settings.learning_rate_init / (course.rows_seen + 1) ** settings.power_t
            self._set_rates(np.full(len(stuck), rate))
        elif schedule == "adaptive" and (cut := stuck & (course.rates > MIN_RATE)).any():
            self._set_rates(np.where(cut, course.rates / RATE_CUT, course.rates))
            course.stalled[cut], stuck[cut] = 0, False
        running &= ~stuck

    def _set_rates(self, rates: np.ndarray) -> None:
        # scikit-learn's velocity has the old rate in it, and ours is multiplied by the new one.
        velocity, rates = self._trainer.optimizer.state["velocity"], np.maximum(rates, 1e-20)
        velocity.write(velocity.read() * (self._course.rates / rates)[:, None])
        self._course.rates = rates
        self._write_rates()

    def _write_rates(self) -> None:
        rates = self._course.rates
        self._trainer.optimizer.settings.write(np.c_[rates, np.full(len(rates), self._decay)])

    def end(self) -> None:
        """Note the optimiser's state in the course."""
        state = self._trainer.state()
        self._course.optimizer = {n: state[n] for n in state.keys() - {"weights", "costs"}}
