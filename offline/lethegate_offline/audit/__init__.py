"""Measures how deep the forgetting went. `api` audits weights, `served` an endpoint, and `meta` the metrics."""
