"""Backpropagation in float64 against central differences, one tensor of parameters at a time."""

import numpy as np

from accel.selftest.jobs import model_and_rows
from accel.training.gradient_check import GradientProbe
from support import EXACT

NUDGE, SAMPLES = 1e-6, 4


def holds_to_finite_differences(net, rows=3, loss="mse"):
    """Each tensor is judged by the size of its gradient, however large the others' are."""
    model, data = model_and_rows(net, rows, loss=loss)
    probe, random = GradientProbe(model, data, EXACT), np.random.default_rng(0)
    weights = model.weights + random.uniform(-1e-3, 1e-3, model.weights.shape)
    computed = probe.gradients(weights)
    # What rounding leaves of a difference of two losses; it matters where a gradient is zero.
    rounding = 1e-14 * np.abs(probe.losses(weights)).max() / NUDGE
    trained = [slot for slot in net.slots.values() if slot.rate]
    assert trained
    for slot in trained:
        places = slot.start + random.permutation(slot.parameter.size)[:SAMPLES]
        nudges = [NUDGE * (np.arange(net.size) == place) for place in places]
        rises = [probe.losses(weights + nudge) - probe.losses(weights - nudge) for nudge in nudges]
        expected = np.transpose(rises) / (2 * NUDGE)
        error = np.abs(computed[:, places] - expected).max()
        assert error <= 1e-5 * np.abs(expected).max() + rounding, slot.name
