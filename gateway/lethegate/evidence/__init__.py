"""What was done about one subject, as JSON and as a page for counsel, signed. Nothing here loads PyTorch."""
