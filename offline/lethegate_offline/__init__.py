"""Work that needs no running server."""
