"""Turning a forget set into heads and listed terms, and scoring text with them."""
