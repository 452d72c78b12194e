"""Decision records, from the end of a request to the database and a tracing backend."""
