"""Searching many Rprop restarts at once."""
