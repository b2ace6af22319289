"""Belief nets, and pretraining with Boltzmann machines."""
