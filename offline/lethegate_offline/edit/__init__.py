"""Removes a forget set from a model's weights. `api` and `settings` are the public interface."""
