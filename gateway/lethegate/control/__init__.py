"""Fit jobs and policy roll-out. Nothing here speaks HTTP."""
