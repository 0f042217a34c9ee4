"""Confined places to run agents. This package knows nothing of users or the database."""
