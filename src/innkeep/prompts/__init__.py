"""Prompt agents: a model, instructions and tools, which the server itself runs."""
