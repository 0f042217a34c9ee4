"""Workflow state: accepted values that several agents rely on, each with one writer."""
