"""Long-term memory: what is admitted, how it is extracted and consolidated, and how it is found and forgotten."""
