"""Rewrites a training corpus so that it is easier to unlearn later (arXiv 2506.15076)."""
