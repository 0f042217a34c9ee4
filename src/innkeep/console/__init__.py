"""The web console: static pages that call the public API, and the one-time links that sign in to them."""
