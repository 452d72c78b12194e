"""Files that run inside other programs. Each stands alone, and imports nothing of Lethegate."""
