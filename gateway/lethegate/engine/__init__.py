"""What runs inside vLLM's processes, and the link to it."""
