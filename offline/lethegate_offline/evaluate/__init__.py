"""Measures the gate beside its rivals."""
