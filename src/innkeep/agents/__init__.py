"""Agents, their immutable versions, and the builds that make a version runnable."""
