"""Routes for callers."""
