"""Carries out the erasure jobs that a server has queued."""
