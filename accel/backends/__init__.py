"""Devices: they allocate, copy, compile and launch, and know nothing about networks."""
