"""Checks from outside that a deployment keeps its users apart, with nothing but Foundry's public API."""

from innkeep.verify.checks import Finding, check_agent
from innkeep.verify.visitor import Agent, find_agents

__all__ = ["Agent", "Finding", "check_agent", "find_agents"]
