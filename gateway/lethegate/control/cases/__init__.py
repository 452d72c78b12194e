"""The queue in which a privacy team works."""
