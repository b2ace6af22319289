"""RBF nets."""
