"""Several servers on one PostgreSQL. A server on the embedded database loads none of this."""
