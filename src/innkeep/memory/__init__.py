"""Long-term memory: admission, extraction, consolidation and search."""
