"""A typed client for the admin API."""
