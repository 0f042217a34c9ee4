"""Sandboxes that are pods, with a volume claim for each session."""
