"""The update kernel's two counts: the rule's steps, and the schedule's."""

import numpy as np
import pytest

from accel import Adam, Model, Momentum, Net, Recipe
from accel.layers import Dense
from accel.training.trainer import Trainer
from support import normal, open_device, same


def epoch_changes(backend, rule, **loader_settings):
    """What each of four steps does to the weights, which move too little to change the gradient."""
    model = Model(Net(4, [Dense(3)]))
    model.weights[:] = 0
    rows = model.rows(normal(20, 4), normal(20, 3, seed=1))
    recipe = Recipe(rule, lr=1e-6, schedule="one-cycle", batch=20, epochs=4)
    trainer = Trainer(model, rows, recipe, open_device(backend))
    for name, value in loader_settings.items():
        setattr(trainer.loader, name, value)
    weights = [trainer.weights.read().astype(float)]
    for _ in range(4):
        trainer.run_epoch()
        weights.append(trainer.weights.read().astype(float))
    return np.diff(weights, axis=0)


@pytest.mark.parametrize("backend", ["native", "opencl-gpu-shape"])
def test_earlier_steps_move_adams_correction_and_not_the_schedule(backend):
    fresh = epoch_changes(backend, Adam())[0]
    resumed = epoch_changes(backend, Adam(), earlier_steps=9)[0]
    corrections = [np.sqrt(1 - 0.999**step) / (1 - 0.9**step) for step in (1, 10)]
    same(resumed, fresh * corrections[1] / corrections[0], 1e-3)


@pytest.mark.parametrize("backend", ["native", "opencl-gpu-shape"])
def test_a_schedule_that_has_ended_keeps_its_last_rate(backend):
    first, *later = epoch_changes(backend, Momentum(0), schedule_steps=2)
    same(later, [first * 0.0002 / 0.04] * 3, 1e-2)
