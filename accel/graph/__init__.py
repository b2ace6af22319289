"""Nets as graphs of layers, and their lowering to plans."""
