"""Bring the running kernel up to date with a repair, without running a cell."""
