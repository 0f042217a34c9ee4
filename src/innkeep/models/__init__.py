"""Models: the shared upstream account and the built-in embedder."""
