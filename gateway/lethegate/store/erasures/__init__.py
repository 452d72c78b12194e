"""Erasure jobs: what people do with them, what workers do, and what follows from a swap."""
