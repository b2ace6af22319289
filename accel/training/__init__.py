"""The training loop, its settings and checkpoints, and the gradient check."""
