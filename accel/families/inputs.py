"""A look at a problem's inputs, for families whose design depends on them."""

import numpy as np

from accel.data import Rows
from accel.families.problem import Problem


def coded_inputs(problem: Problem) -> np.ndarray:
    """The training inputs as the net's numbers."""
    train = problem.train
    return train.x if isinstance(train, Rows) else problem.codec.encode_inputs(train)
