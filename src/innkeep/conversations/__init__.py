"""Responses, their items, and the conversations and chains that make them a history."""
