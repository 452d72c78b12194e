"""The HTTP server: choke point, refusals, admin API and metrics."""
