"""Lethegate: a vLLM server with a gate that refuses registered subjects."""
