"""A self-hosted server for AI agents that serve many users."""
