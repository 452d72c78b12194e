"""Finds listed subjects in texts that the served model did not read or write for a caller."""
