"""Loading a model, and reading its answers and activations."""
