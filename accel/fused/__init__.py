"""Whole-training kernels for tiny nets: many members, many epochs, one launch."""
