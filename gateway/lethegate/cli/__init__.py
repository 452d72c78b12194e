"""The lethegate command."""
